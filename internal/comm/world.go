package comm

import (
	"context"
	"slices"

	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/bootstrap"
	"github.com/lbcomm/lbcomm/internal/config"
	"github.com/lbcomm/lbcomm/internal/core/progress"
	"github.com/lbcomm/lbcomm/internal/core/watch"
	"github.com/lbcomm/lbcomm/internal/cores"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// An arrival is what a rank brings to a new world.
type arrival struct {
	op       string // the call that makes the world
	config   config.Config
	settings Settings // of the world communicator
	patience watch.Patience
	backends backend.Job // nil with the built-in back end
	timeline timeline    // in the world that it comes from
}

func newArrival(op string, cfg config.Config, patience watch.Patience) arrival {
	settings := Settings{name: "world", timeout: cfg.Timeout, reproducible: cfg.Reproducible}
	settings.SetTransport(cfg.Transport)
	return arrival{op: op, config: cfg, settings: settings, patience: patience}
}

// onward returns what m brings to another world.
func (m *member) onward(op string) arrival {
	a := newArrival(op, m.arrival.config, m.arrival.patience)
	a.timeline = m.timeline
	return a
}

// enter starts the world of ranks that have just met. setUp may be nil. A failure leaves nothing open.
func (a arrival) enter(ctx context.Context, job *bootstrap.Job, setUp SetUp) (_ *Comm, err error) {
	shareCores(job)
	world := a.start(job, worldRoster(len(job.Peers)))
	if missing := world.member.endpoint.Watch(ctx); len(missing) > 0 {
		f := fault.New(fault.KindOf(ctx.Err()), missing, "%s joined, then did not answer", fault.RankList(missing))
		err = world.group.Fail(f, a.op)
	} else if f := world.checkReach(world.settings.transport, world.group.Members); f != nil {
		err = f.In(a.op, 0).On("")
	}
	if err == nil && a.config.Trace != "" {
		err = world.traceAligned(ctx, job, a.timeline)
	}
	if err == nil && setUp != nil {
		err = setUp(ctx, world)
	}
	if err != nil {
		world.member.leave()
		return nil, err
	}
	return world, nil
}

// leave closes a world that has failed to start.
func (m *member) leave() {
	_ = closeAll(m.list(nil)) // that failure is the one to report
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
func (a arrival) start(job *bootstrap.Job, world roster) *Comm {
	cfg := a.config
	cfg.Logger = cfg.Logger.With(zap.Int("rank", job.Rank))
	endpoint, group := progress.New(job, progress.Options{Logger: cfg.Logger, WarnAfter: cfg.WarnAfter, Patience: a.patience})
	m := &member{rank: job.Rank, config: cfg, endpoint: endpoint, backends: a.backends, job: job, arrival: a, comms: make(map[*resources]struct{})}
	return m.open(group, nil, world.ranks, world.contexts, a.settings)
}
