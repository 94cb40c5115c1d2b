package lbcomm

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/config"
	"github.com/lbcomm/lbcomm/stats"
)

// Manager is one rank's view of a job that is split into trainers. It is safe
// for concurrent use; its splits are collectives, which ranks start in one order.
type Manager struct {
	world, node *engine.Comm
	family      *comm.Family // world, and all that is derived from it
	aborts      *engine.Comm // carries no data, and fails when a rank calls Abort
	threads     int
	fromInit    bool // World is, or was shrunk from, the whole job's
	replaced    []int

	partition atomic.Pointer[partition]
	inherited atomic.Pointer[stats.Snapshot] // what was counted before a Shrink or Heal
	closed    atomic.Bool
	restarted atomic.Bool // the process has replaced another; see isNew

	splitting sync.Mutex // held while partition or packed is being changed

	packedMu sync.Mutex           // guards packed, so that a look at it waits for no split
	packed   map[int]*engine.Comm // by size
}

// Init joins the job that a launcher started, or else makes a world of one rank,
// and returns a Manager with one trainer. In a rank that has been restarted, it
// joins the others' [Manager.Heal].
func Init(ctx context.Context, cfg engine.Config) (*Manager, error) {
	f := founder{isNew: true}
	if _, err := comm.Init(ctx, config.Config(cfg), comm.Options{SetUp: f.setUp}); err != nil {
		return nil, err
	}
	return f.made, nil
}

// New returns a Manager with one trainer on a duplicate of world, all of whose
// ranks call it. world itself stays the caller's to use and to close.
func New(ctx context.Context, world *engine.Comm) (*Manager, error) {
	own, err := world.Dup(ctx, engine.WithName("world"))
	if err != nil {
		return nil, err
	}
	return adopt(ctx, own, shape{Procs: own.Size()}, SubgridConfig{})
}

// RunLocal runs rank on n goroutines, each with the Manager of one rank of a new
// job, and closes them afterwards. The first error aborts the rest, and is returned.
func RunLocal(ctx context.Context, n int, cfg engine.Config, rank func(context.Context, *Manager) error) error {
	if rank == nil {
		return engine.RunLocal(ctx, n, cfg, nil) // for its refusal
	}
	return engine.RunLocal(ctx, n, cfg, func(ctx context.Context, world *engine.Comm) error {
		m, err := adopt(ctx, world, shape{Procs: world.Size()}, SubgridConfig{})
		if err != nil {
			return err
		}
		return rank(ctx, m)
	})
}

// adopt makes world a new Manager's own. If that fails, it closes world.
func adopt(ctx context.Context, world *engine.Comm, s shape, subgrid SubgridConfig) (*Manager, error) {
	core := (*comm.Comm)(world)
	core.SetRole(comm.WorldRole)
	m := &Manager{world: world, family: core.NewFamily()}
	if err := core.Conclude(ctx, "init", m.build(ctx, s, subgrid)); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

func (m *Manager) build(ctx context.Context, s shape, subgrid SubgridConfig) (err error) {
	if err := m.watchAborts(ctx); err != nil {
		return err
	}
	firstOnNode := 0
	for !m.world.SameNode(firstOnNode) {
		firstOnNode++
	}
	if m.node, err = m.world.Split(ctx, firstOnNode, 0, engine.WithName("node")); err != nil {
		return err
	}
	if m.threads, err = findThreads(ctx, m.node); err != nil {
		return err
	}
	limitProducts(m.node, m.threads)
	p, err := newPartition(ctx, m.world, s)
	if err != nil {
		return err
	}
	if p, err = p.withSubgrid(ctx, subgrid); err != nil {
		return err
	}
	m.install(p)
	return nil
}

// World returns the communicator of all ranks.
func (m *Manager) World() *engine.Comm { return m.world }

// Node returns the communicator of the ranks on this node, whatever their trainers.
func (m *Manager) Node() *engine.Comm { return m.node }

// IsWorldMaster reports whether this is rank 0 of World.
func (m *Manager) IsWorldMaster() bool { return m.world.Rank() == 0 }

// Threads returns how many threads this rank should compute on: OMP_NUM_THREADS,
// else its share of the node's cores, and at least 1.
func (m *Manager) Threads() int { return m.threads }

// Stats adds up this rank's counters over every communicator that came from
// World, closed ones and the caller's own splits included.
func (m *Manager) Stats() stats.Snapshot {
	sum := m.family.Stats()
	if inherited := m.inherited.Load(); inherited != nil {
		return sum.Add(*inherited)
	}
	return sum
}

// ResetStats zeroes the counters that Stats adds up. It is local.
func (m *Manager) ResetStats() {
	m.restarted.Store(m.isNew())
	m.inherited.Store(nil)
	m.family.ResetStats()
}

// Close closes World and every communicator and grid that came from it. It is
// local, and may be repeated or called on nil, such as Shrink may return.
func (m *Manager) Close() error {
	if m == nil {
		return nil
	}
	m.closed.Store(true)
	return m.family.Close()
}
