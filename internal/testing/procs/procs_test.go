package procs_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/jobenv"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) {
	procs.Serve()
	testkit.Main(m)
}

var actor = procs.Define("actor", func(ctx context.Context, args []string) error {
	fmt.Println(os.Getenv(jobenv.Rank), "of", os.Getenv(jobenv.Size), args)
	switch os.Getenv("ROLE") {
	case "fail":
		return errors.New("as told")
	case "linger":
		<-ctx.Done()
	}
	return nil
})

func TestJob(t *testing.T) {
	ctx := testkit.Context(t)
	roles := []string{"succeed", "fail", "linger", "linger"}
	job := procs.Start(t, procs.Spec{
		Program: actor, Size: len(roles), Args: []string{"-x", "y z"},
		Env: func(rank int) []string { return []string{"ROLE=" + roles[rank]} },
	})

	require.NoError(t, job[0].Wait(ctx))
	assert.Contains(t, job[0].Output(), "0 of 4 [-x y z]\n")
	assert.ErrorContains(t, job[0].Await(ctx, "more"), `ended without writing "more"`)
	assert.ErrorContains(t, job[1].Wait(ctx), "as told")

	require.NoError(t, job[2].Await(ctx, "2 of 4"))
	require.NoError(t, job[2].Process.Kill())
	var exit *exec.ExitError
	assert.ErrorAs(t, job[2].Wait(ctx), &exit)

	// Rank 3 is left to the clean-up.
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	assert.ErrorIs(t, job.Wait(cancelled), context.Canceled)
}
