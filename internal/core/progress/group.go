package progress

import (
	"context"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/link"
	"github.com/lbcomm/lbcomm/internal/core/meter"
	"github.com/lbcomm/lbcomm/internal/core/schedule"
	"github.com/lbcomm/lbcomm/internal/core/watch"
)

// Membership is what the ranks of a Group have agreed on.
type Membership struct {
	Name    string
	Rank    int
	Members []int // world ranks
	TCPOnly bool
	// Ordered makes every floating-point reduction fold the ranks from the left.
	Ordered bool
	// Algorithm overrides the choice of schedule.
	Algorithm string
	Timeout   time.Duration // not positive for none
}

// Group is one rank's side of a communicator. It is first reserved, and holds the frames
// that arrive for it. Open gives it its members, and Connect their addresses.
type Group struct {
	Membership
	e       *Endpoint
	context uint32           // how frames address the group at this rank
	backend backend.Messages // nil if the links carry large messages too

	peers      map[*link.Link]*peer
	byRank     []*peer // filled on first use
	isRunnable bool    // it is in e.runnable
	children   uint64

	valid call.Cache[plan]
	meter meter.Meter
	collectives
	messages
	failures
	watchdog
	shrinks
}

func (e *Endpoint) reserve(id uint64) *Group {
	e.lastContext++
	g := &Group{e: e, context: e.lastContext, peers: make(map[*link.Link]*peer)}
	g.watcher = watch.Watcher{Job: &e.watch, ID: id, Subject: (*subject)(g)}
	g.shrinking = make(chan struct{}, 1)
	g.alive, g.die = context.WithCancel(context.Background())
	e.groups[g.context], e.groupsByID[id] = g, g
	return g
}

// Derive reserves the group that a split of g gives the ranks of one colour. All of
// g's ranks call it once for each split. The result is nil if g has closed.
func (g *Group) Derive(color int) *Group {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	if g.closed {
		return nil
	}
	g.children++
	return g.e.reserve(call.Mix(call.Mix(g.ID(), g.children), uint64(color)))
}

// DeriveByKey is Derive for a group that only its members reserve, all with one key.
func (g *Group) DeriveByKey(key uint64) *Group {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	if g.closed {
		return nil
	}
	return g.e.reserve(call.Mix(call.Mix(g.ID(), 0), key))
}

// ID returns a number that is the same on all members.
func (g *Group) ID() uint64 { return g.watcher.ID }

// Context returns what the other members must know to address the group here.
func (g *Group) Context() uint32 { return g.context }

// Open lets a reserved group take calls. Until Connect, only a Slot that sends nothing may run.
func (g *Group) Open(m Membership) {
	e := g.e
	nodes := make([]int, len(m.Members)) // equal for the ranks that share memory
	threads := 0
	for rank, world := range m.Members {
		threads = max(threads, e.job.Peers[world].Threads)
		nodes[rank] = e.job.Peers[world].Node
		if m.TCPOnly {
			nodes[rank] = world
		}
	}
	topology, isNode := schedule.NewTopology(m.Rank, nodes), e.isNode(&m)

	e.mu.Lock()
	defer e.mu.Unlock()
	g.Membership, g.topology, g.isNode, g.byRank = m, topology, isNode, make([]*peer, len(m.Members))
	g.oversubscribed = len(m.Members) >= 3*threads
	g.valid.Rank, g.valid.Size, g.watcher.Members = m.Rank, len(m.Members), m.Members
	g.startTracing()
	if f := e.monitor.Fault(g.ID()); f != nil { // the news may be older than the group
		g.deferFailure(f, f.Finished)
	}
	for _, loss := range e.lost {
		g.noteLost(loss)
	}
}

// Connect gives an open group its members' contexts, and a back end, which may be nil.
func (g *Group) Connect(contexts []uint32, b backend.Messages) {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	g.watcher.Contexts, g.backend = contexts, b
	for _, p := range g.peers {
		g.identify(p, slices.Index(g.Members, p.Link.Peer))
	}
	if g.fault != nil && !g.closed && b != nil {
		b.Failed()
	}
}

func (g *Group) isConnected() bool { return g.watcher.Contexts != nil }

func (g *Group) self() []int { return []int{g.e.job.Rank} }
