package comm

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/bootstrap"
	"github.com/lbcomm/lbcomm/internal/config"
	"github.com/lbcomm/lbcomm/internal/fault"
)

var errRankExited = errors.New("its goroutine exited without returning")

// RunLocal is engine.RunLocal.
func RunLocal(ctx context.Context, n int, cfg config.Config, opts Options, rank func(context.Context, *Comm) error) error {
	cfg.Rank, cfg.Size = 0, 0
	cfg, err := usable(ctx, initOp, cfg)
	if err != nil {
		return err
	}
	if cfg.Backend == backend.MPI {
		return fault.Local(fault.Invalid, initOp, errors.New("the back end is mpi, and must be builtin: MPI's ranks are processes"))
	}
	jobs, err := bootstrap.Local(n, cfg.BootstrapOptions())
	if err != nil {
		return startError(initOp, err)
	}
	worlds, shared := make([]*Comm, n), worldRoster(n)
	for i, job := range jobs {
		worlds[i] = newArrival(initOp, cfg, opts.Patience).start(job, shared)
		if err == nil && cfg.Trace != "" {
			err = worlds[i].trace(job)
		}
	}
	if err != nil {
		err = fault.Local(fault.Invalid, initOp, err)
		for _, world := range worlds {
			err = errors.Join(err, world.Close())
		}
		return err
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var (
		first    error
		aborting sync.Once
		ranks    sync.WaitGroup
	)
	abort := func(culprit *member, cause error) {
		aborting.Do(func() {
			first = cause
			f := fault.OfAbort(culprit.rank, cause)
			for _, other := range worlds {
				other.member.endpoint.FailLike(culprit.endpoint, f)
			}
			cancel(cause)
		})
	}
	closeErrs := make([]error, n)
	for i, world := range worlds {
		ranks.Go(func() {
			err := errRankExited // as t.FailNow does
			defer func() {
				if err != nil {
					abort(world.member, err)
				}
				closeErrs[i] = closeAll(world.member.list(nil))
			}()
			err = rank(ctx, world)
		})
	}
	ranks.Wait()
	return cmp.Or(first, errors.Join(closeErrs...))
}
