package engine

import (
	"context"
	"errors"
	"slices"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/engine/internal/backend"
	"github.com/lbcomm/lbcomm/engine/internal/bootstrap"
	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/engine/internal/progress"
)

const initOp = "init"

// Init joins the job that cfg or a launcher describes, and returns its world
// communicator once all ranks have joined. With neither, the job has one rank.
// ctx bounds only the joining. A process may Init repeatedly.
func Init(ctx context.Context, cfg Config) (*Comm, error) { return join(ctx, cfg, nil) }

func join(ctx context.Context, cfg Config, adopted backend.Opener) (*Comm, error) {
	cfg, err := cfg.usable(ctx)
	if err != nil {
		return nil, err
	}
	if cfg.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, cfg.Timeout)
		defer cancel()
	}
	options := cfg.bootstrapOptions()
	carriers, err := cfg.openBackend(ctx, adopted, &options)
	if err != nil {
		return nil, err
	}
	job, err := bootstrap.Join(ctx, options)
	if err != nil {
		return nil, startError(err)
	}
	world := start(job, carriers, cfg, worldLayout(len(job.Peers)))
	if missing := world.member.endpoint.Watch(ctx); len(missing) > 0 {
		f := fault.New(kindOf(ctx.Err()), missing, "%s joined, then did not answer", fault.RankList(missing))
		err = world.group.Fail(f, initOp, false)
	} else if f := world.checkReach(world.settings.transport, world.group.Members); f != nil {
		err = explain("", f.In(initOp, 0))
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

// usable returns cfg resolved, or why no job can start with it.
func (cfg Config) usable(ctx context.Context) (Config, error) {
	cfg, err := cfg.resolve()
	switch {
	case err != nil:
	case ctx == nil:
		err = errNilContext
	default:
		err = cfg.checkBackend()
	}
	if err != nil {
		return Config{}, localError(fault.Invalid, initOp, err)
	}
	return cfg, nil
}

func startError(err error) error {
	failure, ok := errors.AsType[*bootstrap.Error](err)
	if !ok {
		return localError(fault.Aborted, initOp, err)
	}
	return explain("", fault.New(failure.Kind, failure.Ranks, "%v", err).Because(failure.Err).In(initOp, 0))
}

// A layout is the members of a world and their contexts. Goroutine ranks share one.
type layout struct {
	ranks    []int
	contexts []uint32
}

func worldLayout(size int) layout {
	l := layout{make([]int, size), slices.Repeat([]uint32{progress.FirstContext}, size)}
	for rank := range l.ranks {
		l.ranks[rank] = rank
	}
	return l
}

// start returns the world communicator of a rank that has joined.
func start(job *bootstrap.Job, carriers backend.Job, cfg Config, world layout) *Comm {
	cfg.Logger = cfg.Logger.With(zap.Int("rank", job.Rank))
	endpoint, group := progress.New(job, progress.Options{Logger: cfg.Logger, WarnAfter: cfg.WarnAfter, Explain: explain})
	m := &member{rank: job.Rank, config: cfg, endpoint: endpoint, carriers: carriers, comms: make(map[*resources]struct{})}
	settings := commSettings{name: "world", timeout: cfg.Timeout}
	WithTransport(cfg.Transport).apply(&settings)
	return m.open(group, nil, world.ranks, world.contexts, settings)
}
