package engine

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/lbcomm/lbcomm/engine/internal/bootstrap"
	"github.com/lbcomm/lbcomm/engine/internal/fault"
)

var errRankExited = errors.New("its goroutine exited without returning")

// RunLocal runs a job of n ranks as goroutines of this process, and returns when
// all have. The first rank to return an error aborts the others' communicators
// and cancels their context, and that error is the result. Whatever a rank
// leaves open is closed. Rank, Size and the settings for meeting are ignored.
func RunLocal(ctx context.Context, n int, cfg Config, rank func(context.Context, *Comm) error) error {
	cfg.Rank, cfg.Size = 0, 0
	cfg, err := cfg.usable(ctx)
	if err != nil {
		return err
	}
	if cfg.Backend == mpiBackend {
		return localError(fault.Invalid, initOp, errors.New("the back end is mpi, and must be builtin: MPI's ranks are processes"))
	}
	if rank == nil {
		return localError(fault.Invalid, initOp, errors.New("the function for the ranks is nil"))
	}
	jobs, err := bootstrap.Local(n, cfg.bootstrapOptions())
	if err != nil {
		return startError(err)
	}
	worlds, shared := make([]*Comm, n), worldLayout(n)
	for i, job := range jobs {
		worlds[i] = start(job, nil, cfg, shared)
		if err == nil && cfg.Trace != "" {
			err = worlds[i].trace(job)
		}
	}
	if err != nil {
		err = localError(fault.Invalid, initOp, err)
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
			f := aborted(culprit.rank, cause)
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
