package comm

import (
	"context"
	"errors"
	"slices"

	"go.uber.org/zap"

	"github.com/google/uuid"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/bootstrap"
	"github.com/lbcomm/lbcomm/internal/config"
	"github.com/lbcomm/lbcomm/internal/core/progress"
	"github.com/lbcomm/lbcomm/internal/core/watch"
	"github.com/lbcomm/lbcomm/internal/cores"
	"github.com/lbcomm/lbcomm/internal/fault"
)

const initOp = "init"

// Options are what only this module's own packages can choose of a job.
type Options struct {
	// Adopted starts the back end on other ranks than the launcher's. It may be nil.
	Adopted backend.Opener
	// Patience limits the waits of a diagnosis. The zero value has the defaults.
	Patience watch.Patience
}

// Init is engine.Init.
func Init(ctx context.Context, cfg config.Config, opts Options) (*Comm, error) {
	cfg, err := usable(ctx, cfg)
	if err != nil {
		return nil, err
	}
	if cfg.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, cfg.Timeout)
		defer cancel()
	}
	options := cfg.BootstrapOptions()
	backends, err := openBackend(ctx, cfg, opts.Adopted, &options)
	if err != nil {
		return nil, err
	}
	job, err := bootstrap.Join(ctx, options)
	if err != nil {
		return nil, startError(err)
	}
	shareCores(job)
	world := start(job, backends, cfg, opts.Patience, worldRoster(len(job.Peers)))
	if missing := world.member.endpoint.Watch(ctx); len(missing) > 0 {
		f := fault.New(fault.KindOf(ctx.Err()), missing, "%s joined, then did not answer", fault.RankList(missing))
		err = world.group.Fail(f, initOp)
	} else if f := world.checkReach(world.settings.transport, world.group.Members); f != nil {
		err = f.In(initOp, 0).On("")
	}
	if err == nil && cfg.Trace != "" {
		err = world.traceAligned(ctx, job)
	}
	if err != nil {
		_ = world.Close()
		return nil, err
	}
	return world, nil
}

// shareCores keeps the process's matrix products to its part of the node.
func shareCores(job *bootstrap.Job) {
	processes := make(map[uuid.UUID]bool)
	for _, peer := range job.Peers {
		if peer.Node == job.Peers[job.Rank].Node {
			processes[peer.Process] = true
		}
	}
	if len(processes) > 1 {
		cores.SetShare(max(1, job.Peers[job.Rank].Threads/len(processes)))
	}
}

// usable returns cfg resolved, or why no job can start with it.
func usable(ctx context.Context, cfg config.Config) (config.Config, error) {
	cfg, err := cfg.Resolve()
	switch {
	case err != nil:
	case ctx == nil:
		err = fault.ErrNilContext
	default:
		err = checkBackend(cfg)
	}
	if err != nil {
		return config.Config{}, fault.Local(fault.Invalid, initOp, err)
	}
	return cfg, nil
}

func startError(err error) error {
	failure, ok := errors.AsType[*bootstrap.Error](err)
	if !ok {
		return fault.Local(fault.Aborted, initOp, err)
	}
	return fault.New(failure.Kind, failure.Ranks, "%v", err).Because(failure.Err).In(initOp, 0).On("")
}

// A roster is the members of a world and their contexts. Goroutine ranks share one.
type roster struct {
	ranks    []int
	contexts []uint32
}

func worldRoster(size int) roster {
	l := roster{make([]int, size), slices.Repeat([]uint32{progress.FirstContext}, size)}
	for rank := range l.ranks {
		l.ranks[rank] = rank
	}
	return l
}

// start returns the world communicator of a rank that has joined.
func start(job *bootstrap.Job, backends backend.Job, cfg config.Config, patience watch.Patience, world roster) *Comm {
	cfg.Logger = cfg.Logger.With(zap.Int("rank", job.Rank))
	endpoint, group := progress.New(job, progress.Options{Logger: cfg.Logger, WarnAfter: cfg.WarnAfter, Patience: patience})
	m := &member{rank: job.Rank, config: cfg, endpoint: endpoint, backends: backends, comms: make(map[*resources]struct{})}
	settings := Settings{name: "world", timeout: cfg.Timeout, reproducible: cfg.Reproducible}
	settings.SetTransport(cfg.Transport)
	return m.open(group, nil, world.ranks, world.contexts, settings)
}
