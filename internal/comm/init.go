package comm

import (
	"context"
	"errors"
	"time"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/bootstrap"
	"github.com/lbcomm/lbcomm/internal/config"
	"github.com/lbcomm/lbcomm/internal/core/watch"
	"github.com/lbcomm/lbcomm/internal/fault"
)

const initOp = "init"

// Options are what only this module's own packages can choose of a job.
type Options struct {
	// Adopted starts the back end on other ranks than the launcher's. It may be nil.
	Adopted backend.Opener
	// Patience limits the waits of a diagnosis. The zero value has the defaults.
	Patience watch.Patience
	// SetUp may be nil.
	SetUp SetUp
}

// A SetUp makes the collective calls that belong to a world's start. If it fails, the world is closed
// with all that came from it. While a job heals, that may happen to several worlds in turn.
type SetUp func(ctx context.Context, world *Comm) error

// Init is engine.Init.
func Init(ctx context.Context, cfg config.Config, opts Options) (*Comm, error) {
	cfg, err := usable(ctx, initOp, cfg)
	if err != nil {
		return nil, err
	}
	ctx, cancel := limit(ctx, cfg.Timeout)
	defer cancel()
	a, options := newArrival(initOp, cfg, opts.Patience), cfg.BootstrapOptions()
	a.backends, err = openBackend(ctx, cfg, opts.Adopted, &options)
	if err != nil {
		return nil, err
	}
	job, err := bootstrap.Join(ctx, options)
	if err != nil {
		return nil, startError(initOp, err)
	}
	return a.enterGeneration(ctx, job, bootstrap.Generation{}, opts.SetUp)
}

// limit applies a timeout, if it is positive.
func limit(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout > 0 {
		return context.WithTimeout(ctx, timeout)
	}
	return context.WithCancel(ctx)
}

// usable returns cfg resolved, or why no job can start with it.
func usable(ctx context.Context, op string, cfg config.Config) (config.Config, error) {
	cfg, err := cfg.Resolve()
	switch {
	case err != nil:
	case ctx == nil:
		err = fault.ErrNilContext
	default:
		err = checkBackend(cfg)
	}
	if err != nil {
		return config.Config{}, fault.Local(fault.Invalid, op, err)
	}
	return cfg, nil
}

func startError(op string, err error) error {
	failure, ok := errors.AsType[*bootstrap.Error](err)
	if !ok {
		return fault.Local(fault.Aborted, op, err)
	}
	return fault.New(failure.Kind, failure.Ranks, "%v", err).Because(failure.Err).In(op, 0).On("")
}
