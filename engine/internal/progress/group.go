package progress

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lbcomm/lbcomm/engine/internal/diagnosis"
	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/engine/internal/schedule"
	"github.com/lbcomm/lbcomm/internal/call"
)

// Membership is what the ranks of a Group have agreed on.
type Membership struct {
	Name     string
	Rank     int
	Members  []int    // world ranks
	Contexts []uint32 // each member's Group.Context
	TCPOnly  bool
	// Ordered makes every floating-point reduction fold the ranks from the left.
	Ordered bool
	// Algorithm overrides the choice of schedule.
	Algorithm string
	Timeout   time.Duration // not positive for none
	Carrier   Carrier       // nil if the links carry the data
}

// Group is one rank's side of a communicator. Its collectives run one after
// another, so the steps between two of its ranks need no matching: the next
// frame is the right one, or the ranks disagree.
type Group struct {
	Membership
	e       *Endpoint
	id      uint64 // the same on all members
	context uint32 // how frames address the group at this rank

	streams  map[*link]*stream
	byRank   []*stream // nil until the group is open; filled on first use
	isNode   bool
	pairwise bool // it outlives the loss of a member
	listed   bool // it is in e.busy

	calls    queue[*op]    // collectives that have not ended
	inner    *op           // the running part of a composed call
	turnOver chan struct{} // while a body has its turn: nil, or made by a Close that waits

	cancelling sync.WaitGroup // failed messages whose buffers the Carrier still has
	hasTurn    bool
	started    uint64 // the number of the newest collective
	recorder   recorder
	topology   *schedule.Topology
	recent     recentCalls
	plans      planCache
	borrowers  []*stream // those that may still read the running collective's buffers

	post
	ledger   ledger
	samplers [call.NumVerbs]sampler

	// A halted group moves no more data. Its fault follows once it is known.
	halted, closed bool
	deferred       deferral
	fault          *fault.Fault
	err            error           // the fault, explained
	alive          context.Context // ends with the fault
	die            context.CancelFunc

	children uint64
	shrinks
	callInquiry, messageInquiry inquiry
	testaments                  map[int]testament // by world rank
	judging                     bool
}

func (e *Endpoint) reserve(id uint64) *Group {
	e.lastContext++
	g := &Group{e: e, id: id, context: e.lastContext, streams: make(map[*link]*stream)}
	g.shrinkTurn = make(chan struct{}, 1)
	g.alive, g.die = context.WithCancel(context.Background())
	e.groups[g.context] = g
	return g
}

// Derive reserves the group that a split of g gives the ranks of one colour.
// All of g's ranks call it once for each split. The result, which is nil if g
// has closed, holds what arrives for it until it is opened or closed.
func (g *Group) Derive(color int) *Group {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	if g.closed {
		return nil
	}
	g.children++
	return g.e.reserve(diagnosis.Mix(diagnosis.Mix(g.id, g.children), uint64(color)))
}

// ID returns a number that is the same on all members.
func (g *Group) ID() uint64 { return g.id }

// Context returns what the other members must know to address the group here.
func (g *Group) Context() uint32 { return g.context }

// Open makes a reserved group usable.
func (g *Group) Open(m Membership) {
	e := g.e
	nodes := make([]int, len(m.Members))
	for rank, world := range m.Members {
		nodes[rank] = e.memoryDomain(world, m.TCPOnly)
	}
	topology, isNode := schedule.NewTopology(m.Rank, nodes), e.isNode(&m)

	e.mu.Lock()
	defer e.mu.Unlock()
	g.Membership, g.topology, g.isNode, g.byRank = m, topology, isNode, make([]*stream, len(m.Members))
	g.traceMembership()
	for _, s := range g.streams {
		g.identify(s)
	}
	if g.fault != nil && g.Carrier != nil {
		g.Carrier.Failed()
	}
	for _, loss := range e.lost {
		g.noteLost(loss)
	}
}

// memoryDomain returns a value that is equal for ranks that share memory.
func (e *Endpoint) memoryDomain(world int, tcpOnly bool) int {
	if tcpOnly {
		return world
	}
	return e.job.Peers[world].Node
}

// streamOver returns the group's stream on a link.
func (g *Group) streamOver(l *link) *stream {
	s := g.streams[l]
	if s == nil {
		s = &stream{group: g, link: l}
		g.streams[l] = s
		g.identify(s)
	}
	return s
}

func (g *Group) identify(s *stream) {
	if s.rank = slices.Index(g.Members, s.link.peer); s.rank >= 0 {
		s.context = g.Contexts[s.rank]
	}
}

// streamTo returns the stream to one of the group's ranks.
func (g *Group) streamTo(rank int) *stream {
	if s := g.byRank[rank]; s != nil {
		return s
	}
	key := linkKey{g.Members[rank], forTCPLink}
	if !g.TCPOnly && g.e.SharesMemory(key.peer) {
		key.purpose = forNearLink
	}
	g.byRank[rank] = g.streamOver(g.e.link(key))
	return g.byRank[rank]
}

// contextAt returns the group's context at a world rank, or 0 if that is no member.
func (g *Group) contextAt(world int) uint32 {
	if rank := slices.Index(g.Members, world); rank >= 0 {
		return g.Contexts[rank]
	}
	return 0
}

func (g *Group) self() []int { return []int{g.e.job.Rank} }
