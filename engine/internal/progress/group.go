package progress

import (
	"context"
	"slices"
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

	streams map[*link]*stream
	byRank  []*stream // nil until the group is open; filled on first use
	listed  bool      // it is in e.busy

	calls     queue[*op]    // collectives that have not ended
	inner     *op           // the running part of a composed call
	turnOver  chan struct{} // while a body has its turn: nil, or made by a Close that waits
	hasTurn   bool
	started   uint64 // the number of the newest collective
	recorder  recorder
	topology  *schedule.Topology
	recent    recentCalls
	plans     planCache
	borrowers []*stream // those that may still read the running collective's buffers

	post
	ledger   ledger
	samplers [call.NumVerbs]sampler

	// A halted group moves no more data. Its fault follows once it is known.
	halted, closed bool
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
	topology := schedule.NewTopology(m.Rank, nodes)

	e.mu.Lock()
	defer e.mu.Unlock()
	g.Membership, g.topology, g.byRank = m, topology, make([]*stream, len(m.Members))
	for _, s := range g.streams {
		g.identify(s)
	}
	if g.fault != nil && g.Carrier != nil {
		g.Carrier.Failed()
	}
	for _, rank := range e.lost {
		g.noteLost(rank)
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

func (g *Group) self() []int { return []int{g.e.job.Rank} }

// halt stops all of the group's traffic, for good.
func (g *Group) halt() {
	g.halted, g.e.moved = true, true // its frames may stand before other groups' on a link
	g.revokeLoans()
	for l, s := range g.streams {
		s.awaitingStep = false
		if l.filling != nil && l.filling.group == g {
			l.filling = nil
		}
	}
}

// fail ends every operation with f, unless the group has failed already.
func (g *Group) fail(f *fault.Fault) {
	if g.fault != nil {
		return
	}
	g.halt()
	if g.fault = f; f.Kind != fault.Closed {
		for _, l := range g.e.open {
			l.doubt()
		}
		if g.Carrier != nil {
			g.Carrier.Failed()
		}
	}
	g.die()
	if g.inner != nil {
		g.finish(g.inner, f)
		g.inner = nil
	}
	for g.calls.len() > 0 {
		o := g.calls.take(0)
		g.recorder.add(o)
		if !o.done { // a call that has its turn ends when its body does
			g.finish(o, f)
		}
	}
	for len(g.pending) > 0 {
		g.finish(g.pending[0], f)
	}
	g.post = post{}
	for _, s := range g.streams {
		s.early, s.mailbox = queue[*parked]{}, mailbox{}
	}
}

// condemn fails the group on all its ranks.
func (g *Group) condemn(f *fault.Fault) {
	if g.fault == nil {
		if len(g.Members) > 1 {
			g.e.monitor.Announce(g.id, f)
		}
		g.fail(f)
	}
}

func (g *Group) noteLost(rank int) {
	if slices.Contains(g.Members, rank) {
		peer := g.e.job.Peers[rank]
		g.fail(fault.New(fault.PeerLost, []int{rank}, "rank %d (process %d on %s) was lost", rank, peer.PID, peer.Host))
	}
}

// explain returns the error of a call that f ended. The calls that one failure
// ends share one error.
func (g *Group) explain(f *fault.Fault, op string, seq uint64) error {
	if f != g.fault || f.Op == "" && op != "" {
		return g.e.Explain(g.Name, f.In(op, seq))
	}
	if g.err == nil {
		g.err = g.e.Explain(g.Name, f)
	}
	return g.err
}

// announceWait bounds how long an error is held back while its news goes out.
const announceWait = 500 * time.Millisecond

// announced returns err once the other ranks are sure to hear of its cause. It
// is called without the lock.
func (e *Endpoint) announced(err error) error {
	if err != nil {
		ctx, cancel := context.WithTimeout(context.Background(), announceWait)
		defer cancel()
		e.monitor.Flush(ctx)
		e.flushTrace()
	}
	return err
}

// Fail fails the group on all its ranks, unless it has failed already, and
// returns its error as that of the named call. A collective takes its number.
func (g *Group) Fail(f *fault.Fault, op string, collective bool) error {
	g.e.mu.Lock()
	var seq uint64
	if collective {
		g.started++
		seq = g.started
	}
	g.condemn(f.In(op, seq))
	err := g.explain(g.fault, op, seq)
	g.e.mu.Unlock()
	return g.e.announced(err)
}

// Alive returns a context that ends when the group fails or closes.
func (g *Group) Alive() context.Context { return g.alive }

// Err returns why the group has failed or that it has closed, or nil.
func (g *Group) Err() error {
	var err error
	g.e.mu.Lock()
	if g.fault != nil {
		err = g.explain(g.fault, "", 0)
	}
	g.e.mu.Unlock()
	return g.e.announced(err)
}

// Close ends the group's operations and releases it, and with the last group
// the Endpoint. It returns once nothing uses the callers' buffers.
func (g *Group) Close() {
	e := g.e
	e.mu.Lock()
	e.retryFor(farewellWait, func() bool { return g.halted || !g.hasUnsentEager() })
	first := !g.closed
	var unopened *Group
	if first {
		closed := fault.New(fault.Closed, nil, "the communicator is closed")
		g.bequeath()
		g.fail(closed)
		g.closed, g.fault, g.err = true, closed, nil
		g.plans, g.topology = planCache{}, nil
		delete(e.groups, g.context)
		unopened = g.endShrinks()
	}
	if g.hasTurn && g.turnOver == nil {
		g.turnOver = make(chan struct{})
	}
	turnOver := g.turnOver
	last := first && len(e.groups) == 0
	e.mu.Unlock()
	if turnOver != nil {
		<-turnOver
	}
	if unopened != nil {
		unopened.Close()
	}
	if last {
		e.shutDown()
	}
}
