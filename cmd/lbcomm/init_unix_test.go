//go:build unix

package main

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// joiner is a shell command that calls Init and uses the job.
func joiner(t *testing.T) string {
	self, err := os.Executable()
	require.NoError(t, err)
	return fmt.Sprintf("'%s' bench barrier --csv", self)
}

func TestRankThatNeverJoinsFailsInit(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		flags          string
		absent, status int
	}{{"-n 3", 0, 0}, {"-n 3", 2, 0}, {"-n 3 --keep-going", 1, 7}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			got := finish(t, shell(t, c.flags, fmt.Sprintf("[ $LBCOMM_RANK = %d ] && exit %d; %s; exit 0", c.absent, c.status, joiner(t))))
			require.Equal(t, c.status, got.status)
			want := fmt.Sprintf("init: rank %d exited with status %d before all ranks had joined\n", c.absent, c.status)
			require.Equal(t, 2, strings.Count(got.stderr, want), got.stderr)
		})
	}
}

func TestStatusOfARankInInit(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	t.Parallel()
	cmd := shell(t, "-n 2", "[ $LBCOMM_RANK = 1 ] && exec sleep 600; exec "+joiner(t))
	cmd.Env = append(cmd.Env, "LBCOMM_WARN_AFTER=10ms")
	job := start(t, cmd)
	require.Contains(t, job.read(1)[0], "for rank 1 of 2")
	job.signal(syscall.SIGUSR1)
	require.Contains(t, job.read(2)[0], "lbcomm: rank 0: in Init, waiting for the others at 127.0.0.1:")
	job.signal(os.Kill)
	job.end()
}

func TestOuterChoiceOfLauncherIsNotInherited(t *testing.T) {
	cmd := shell(t, "-n 2", joiner(t))
	cmd.Env = append(cmd.Env, "LBCOMM_LAUNCHER=none")
	require.Contains(t, succeed(t, cmd)[1], "barrier,2,")
}

func TestTwoJobsAtOnce(t *testing.T) {
	jobs := []running{start(t, shell(t, "-n 2", joiner(t))), start(t, shell(t, "-n 2", joiner(t)))}
	for _, job := range jobs {
		status, output := job.end()
		require.Zero(t, status, output)
		require.Contains(t, output, "barrier,2,")
	}
}
