package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
)

// saveTooMuch has the kernel refuse a write in the middle of a matrix, as on a full disk.
var saveTooMuch = procs.Define("save too much", func(ctx context.Context, args []string) error {
	if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1 << 20, Max: 1 << 20}); err != nil {
		return err
	}
	return engine.RunLocal(ctx, 3, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		w, err := matrix.NewDist[float32]((&rank{ctx: ctx, comm: c}).grid(0), 1000, 2000, byCols)
		if err != nil {
			return err
		}
		if err := Save(ctx, c, args[0], State{"w": w}); !errors.Is(err, syscall.EFBIG) {
			return fmt.Errorf("the error is %w", err)
		}
		return c.Barrier(ctx)
	})
})

func TestFileSizeLimit(t *testing.T) {
	dir := t.TempDir()
	onRanks(t, 1, func(r *rank) {
		require.NoError(r, r.save(dir, r.generation(1)))
		before := fileNames(r, dir)
		job := procs.Start(t, procs.Spec{Program: saveTooMuch, Size: 1, Args: []string{dir}})
		require.NoError(r, job.Wait(testkit.Context(t)))
		assert.Empty(r, job[0].Output())
		assert.Equal(r, 1, r.loadGeneration(dir))
		assert.Equal(r, before, fileNames(r, dir))
	})
}
