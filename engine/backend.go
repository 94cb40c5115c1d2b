package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine/internal/backend"
	"github.com/lbcomm/lbcomm/engine/internal/bootstrap"
	"github.com/lbcomm/lbcomm/engine/internal/bootstrap/launcher"
	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/engine/internal/progress"
)

const mpiBackend = "mpi"

func init() {
	backend.Adopt = func(ctx context.Context, config any, open backend.Opener) (any, error) {
		cfg := config.(Config)
		cfg.Backend = mpiBackend
		return join(ctx, cfg, open)
	}
}

// checkBackend refuses a back end that the program or the other settings rule out.
func (cfg Config) checkBackend() error {
	switch {
	case cfg.Backend != mpiBackend:
		return nil
	case backend.MPI == nil:
		return errors.New(backend.NoMPI)
	case cfg.Transport != transportNames[anyTransport]:
		return fmt.Errorf("the transport is %s, and must be auto with the mpi back end, which follows MPI's own settings", cfg.Transport)
	}
	return nil
}

// openBackend starts the back end, if there is one, and has the ranks meet through
// it. adopted is nil for the launcher's job.
func (cfg Config) openBackend(ctx context.Context, adopted backend.Opener, options *bootstrap.Options) (backend.Job, error) {
	if cfg.Backend != mpiBackend {
		return nil, nil
	}
	open, rank, size, source := adopted, cfg.Rank, cfg.Size, "Config"
	var unplaced error // why the launcher gives no place
	if adopted == nil {
		open = backend.MPI
		// Under a launcher that is not its own, MPI makes each process a job of one.
		var place launcher.Place
		place, unplaced = launcher.Find(cfg.Launcher)
		if size == 0 && place.Size > 1 {
			rank, size, source = place.Rank, place.Size, "launcher "+place.Launcher
		}
	}
	job, err := open(ctx)
	if err != nil {
		if ctx.Err() != nil {
			return nil, localError(kindOf(ctx.Err()), initOp, err)
		}
		return nil, localError(fault.Invalid, initOp, err)
	}
	options.Rank, options.Size = job.Place()
	options.Broadcast = job.Broadcast
	if size == 0 && options.Size == 1 && unplaced != nil {
		return nil, localError(fault.Invalid, initOp, unplaced)
	}
	if size != 0 && (rank != options.Rank || size != options.Size) {
		return nil, localError(fault.Invalid, initOp, fmt.Errorf(
			"%s makes this process rank %d of %d, and MPI rank %d of %d: start the job with the launcher of the MPI that it was built with",
			source, rank, size, options.Rank, options.Size))
	}
	return job, nil
}

func (c *Comm) startCarrying(ctx context.Context, valid *progress.Call) *async.Request {
	turn := c.group.Queue(ctx, valid, true)
	return async.Go(func() error { return turn.Carry(ctx) })
}
