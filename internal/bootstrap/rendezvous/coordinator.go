package rendezvous

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/bootstrap/handshake"
	"github.com/lbcomm/lbcomm/internal/bootstrap/socket"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// grace bounds two waits in a rendezvous that fails. The coordinator waits for ranks that are
// about to arrive, so that they too learn the reason, and a rank that gives up waits for that reason.
const grace = time.Second

// A client is a connection to the coordinator.
type client struct {
	conn net.Conn
	*entry
	refusal *failure // why it has no place in the roster, if the others go on without it
}

// send writes a reply that is short, so that even a frozen client has room for it.
func (g *client) send(r reply) {
	_, _ = g.conn.Write(encode(r)) // readRequests reports a broken connection
}

// An event is a client's request, or the end of its connection.
type event struct {
	from *client
	request
	err error
}

// coordinator runs the rendezvous, beside rank 0.
type coordinator struct {
	size    int
	log     *zap.Logger
	gate    *socket.Gate
	events  chan event
	decided chan struct{} // closed when events are no longer read
	group   sync.WaitGroup

	// The rest belongs to run's goroutine.
	closeListeners func()
	clients        []*client // those that have registered
	roster         roster
	arrived        int // ranks below size in roster
	planned        bool
	contacts       int
	fault          *failure // the first; it is announced when all have arrived, or after grace
	healing        bool
	past           Generation // the latest among the survivors
	newcomers      newcomers
}

// coordinate opens the rendezvous. It returns rank 0's own connection to it,
// and a function that waits until the outcome has gone out and all is closed.
func coordinate(ctx context.Context, m Meeting) (own net.Conn, wait func(), err error) {
	c := &coordinator{size: m.Self.Size, log: m.Logger, events: make(chan event), decided: make(chan struct{}), roster: roster{}}
	c.newcomers.first = c.size - m.Newcomers
	// Connections outlive ctx by grace, to carry the news of its end.
	live, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	// Rank 0 registers first. Otherwise the others could end the meeting, and it would not hear why.
	hosted := make(chan struct{})
	id := m.Point.id()
	c.gate = &socket.Gate{
		Token: m.Token,
		Expected: func(claim handshake.Claim) bool {
			return claim.Job == id && claim.Purpose == m.purpose() && (claim.To == m.Instance || claim.To == 0 || m.Instance == 0)
		},
		Admit: func(conn net.Conn, _ handshake.Claim) {
			select {
			case <-hosted:
			case <-live.Done():
			}
			c.readRequests(live, conn)
		},
		Logger: m.Logger, HandshakeLimit: m.HandshakeLimit,
	}
	closeListeners, err := m.Point.open(func(l net.Listener) {
		m.Logger.Debug("rendezvous open", zap.Stringer("address", l.Addr()))
		c.gate.Serve(live, l, &c.group)
	})
	if err != nil {
		hangUp()
		return nil, nil, err
	}
	c.closeListeners = sync.OnceFunc(closeListeners)
	own, theirs := net.Pipe()
	c.group.Go(func() { c.readRequests(live, theirs) })
	c.group.Go(func() {
		select {
		case <-ctx.Done():
			socket.Pause(live, grace)
			hangUp()
		case <-live.Done():
		}
	})
	c.group.Go(func() {
		defer hangUp()
		c.handle(<-c.events)
		close(hosted)
		outcome := c.run(live, m)
		close(c.decided)
		c.closeListeners()
		c.announce(outcome)
	})
	return own, c.group.Wait, nil
}

// readRequests turns a connection's requests into events, until ctx ends.
func (c *coordinator) readRequests(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer socket.CloseAtEnd(ctx, conn)()
	g := &client{conn: conn}
	for {
		r, err := receive[request](conn, maxRequest)
		select {
		case c.events <- event{g, r, err}:
		case <-c.decided:
		}
		if err != nil {
			return
		}
	}
}

func (c *coordinator) run(ctx context.Context, m Meeting) reply {
	warning := m.warningTimer()
	var graceEnds, surplusDue <-chan time.Time
	awaitSurplus := m.Newcomers > 0
	for c.contacts < c.size {
		select {
		case e := <-c.events:
			urgent := c.handle(e)
			if urgent {
				return c.failed()
			}
		case <-warning:
			c.log.Warn(fmt.Sprintf("start-up has waited %v at %v for %s of %d", m.WarnAfter, m.Point, fault.RankList(c.roster.awaited(c.size)), c.size))
		case <-surplusDue:
			awaitSurplus = false
		case <-graceEnds:
			return c.failed()
		case <-ctx.Done():
			c.note(failf(fault.Aborted, []int{0}, "rank 0 gave up"))
			return c.failed()
		}
		switch {
		case c.arrived == c.size && awaitSurplus:
			if surplusDue == nil {
				surplusDue = time.After(surplusWait)
			}
		case c.fault != nil && (c.fault.Again || c.arrived == c.size):
			return c.failed()
		case c.fault != nil && graceEnds == nil:
			graceEnds = time.After(grace)
		case c.arrived == c.size && !c.planned:
			if f := c.roster.disagreement(); f != nil {
				return reply{Failure: f}
			}
			c.plan()
		}
	}
	return reply{Table: c.roster.table()}
}

// handle records an event, and reports whether its sender cannot wait for the outcome.
func (c *coordinator) handle(e event) (urgent bool) {
	g := e.from
	switch {
	case g.entry == nil && e.Register != nil && e.Register.Visiting && (!c.healing || c.planned):
		_ = g.conn.Close() // it may be of another job, which must not disturb this one
	case g.entry == nil:
		if e.err == nil && e.Register != nil && c.accepts(e.Register) {
			c.register(g, *e.Register)
		}
	case g.refusal != nil:
		if e.Quit != nil {
			g.send(reply{Failure: g.refusal})
		}
	case e.err != nil:
		f := failf(fault.PeerLost, []int{g.Rank}, "rank %d (%v) went away during start-up: %v", g.Rank, g.entry, e.err)
		f.Again = c.healing
		c.note(f)
	case e.Quit != nil:
		c.note(c.quitting(g, e.Quit))
		return true
	case e.Exit != nil:
		c.note(afterExit(*e.Exit, c.healing))
	case e.Contact != nil && c.planned && g.contact == nil:
		g.contact = e.Contact
		c.contacts++
	}
	return false
}

// quitting returns the failure that follows when a client gives up.
func (c *coordinator) quitting(g *client, reason *failure) *failure {
	// While it only waits for a newcomer too many, nobody is late.
	if reason.Kind == fault.TimedOut && (c.arrived < c.size || c.planned) {
		return c.timedOut()
	}
	f := failf(reason.Kind, reason.Ranks, "rank %d (%v) gave up: %s", g.Rank, g.entry, reason.Text)
	if len(f.Ranks) == 0 {
		f.Ranks = []int{g.Rank}
	}
	// A restarted rank that is told to stop, as an evicted pod is, is one more loss.
	f.Again = c.healing && !g.isSurvivor() && reason.Kind == fault.Aborted
	return f
}

func (c *coordinator) timedOut() *failure {
	awaited := c.roster.awaited(c.size)
	f := failf(fault.TimedOut, awaited, "%s of %d did not join in time", fault.RankList(awaited), c.size)
	if wanted := c.size - c.newcomers.first; c.newcomers.count < wanted {
		f.Text += fmt.Sprintf(" (%d of %d newcomers have come)", c.newcomers.count, wanted)
	}
	if c.gate.SawWrongToken() {
		f.Text += ", and a process with a different token was turned away"
	}
	return f
}

// accepts reports whether to answer a registration. A process that is not answered looks for the next rendezvous.
func (c *coordinator) accepts(r *Registration) bool {
	if c.planned && (c.healing || r.Healing || r.Rank == Unranked) {
		return false
	}
	return r.Rank == Unranked || 0 <= r.Rank && r.Rank < r.Size
}

func (c *coordinator) register(g *client, r Registration) {
	if r.Rank == Unranked {
		r.Rank, r.Size = c.numberNewcomer(), c.size
	}
	g.entry = &entry{Registration: r}
	c.log.Debug("registered", zap.Int("peer", r.Rank), zap.Stringer("process", g.entry))
	if r.Healing {
		c.beginHealing()
	}
	c.clients = append(c.clients, g)
	c.welcome(g)
	if g.isSurvivor() {
		c.turnAwayOutdated(g)
	}
	first := c.roster[r.Rank]
	switch {
	case g.refusal != nil:
		return
	case first == nil:
		c.roster[r.Rank] = g.entry
		if r.Rank < c.size {
			c.arrived++
		}
	case c.healing:
		c.chooseBetween(first, g)
		return
	case first.JobID != r.JobID && first.JobID != "" && r.JobID != "":
		c.note(failf(fault.Mismatch, []int{r.Rank}, "%s is %q and %q on two processes that claim rank %d%s", jobIDName, first.JobID, r.JobID, r.Rank, sharedAddress))
	default:
		c.note(claimedTwice(first, g.entry))
	}
	if r.Size != c.size {
		c.note(failf(fault.Mismatch, []int{r.Rank}, "Size is %d on rank %d and %d on rank 0", r.Size, r.Rank, c.size))
	}
}

func claimedTwice(first, second *entry) *failure {
	return failf(fault.Invalid, []int{first.Rank}, "two processes claim rank %d: %v and %v", first.Rank, first, second)
}

func (c *coordinator) welcome(g *client) {
	g.send(reply{Welcome: &welcome{Rank: g.Rank, Healing: c.healing}})
}

// note keeps the first fault. f may be nil.
func (c *coordinator) note(f *failure) {
	if c.fault == nil {
		c.fault = f
	}
}

// failed returns the first fault. A mismatch is worked out again, with the ranks that have arrived since.
func (c *coordinator) failed() reply {
	if c.fault.Kind == fault.Mismatch {
		if f := c.roster.disagreement(); f != nil {
			return reply{Failure: f}
		}
	}
	return reply{Failure: c.fault}
}

// plan ends registration. The listeners close first, or a quick rank's next
// rendezvous could mistake this one for its own.
func (c *coordinator) plan() {
	c.closeListeners()
	c.planned = true
	c.groupNewcomers()
	p := Plan{Job: uuid.New(), Generation: c.past.Next(), Home: c.roster[0].Machine.Stack}
	for _, g := range c.clients {
		if ip, external := p.externalAddr(g.conn, g.Machine); external && g.refusal == nil && !slices.Contains(p.Proven, ip) {
			p.Proven = append(p.Proven, ip)
		}
	}
	c.announce(reply{Plan: &p})
}

func (c *coordinator) announce(r reply) {
	message := encode(r)
	var writers sync.WaitGroup
	for _, g := range c.clients {
		switch {
		case g.refusal == nil || r.Failure != nil:
			writers.Go(func() { _, _ = g.conn.Write(message) }) // readRequests reports a broken connection
		case r.Table != nil:
			g.send(reply{Failure: g.refusal})
		}
	}
	writers.Wait()
}

// externalAddr reports whether a client's connection runs between machines, and if
// so the address of the given end.
func (p *Plan) externalAddr(end net.Conn, client socket.Machine) (netip.Addr, bool) {
	tcp, ok := end.LocalAddr().(*net.TCPAddr)
	if !ok || tcp.IP.IsLoopback() || client.Stack == p.Home {
		return netip.Addr{}, false
	}
	return tcp.AddrPort().Addr().Unmap(), true
}
