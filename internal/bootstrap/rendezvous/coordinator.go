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
}

// coordinate opens the rendezvous. It returns rank 0's own connection to it,
// and a function that waits until the outcome has gone out and all is closed.
func coordinate(ctx context.Context, m Meeting) (own net.Conn, wait func(), err error) {
	c := &coordinator{size: m.Self.Size, log: m.Logger, events: make(chan event), decided: make(chan struct{}), roster: roster{}}
	// Connections outlive ctx by grace, to carry the news of its end.
	live, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	id := m.Point.id()
	gate := &socket.Gate{
		Token: m.Token,
		Expected: func(claim handshake.Claim) bool {
			return claim.Job == id && (claim.To == m.Instance || claim.To == 0 || m.Instance == 0)
		},
		Admit:  func(conn net.Conn, _ handshake.Claim) { c.readRequests(live, conn) },
		Logger: m.Logger, HandshakeLimit: m.HandshakeLimit,
	}
	closeListeners, err := m.Point.open(func(l net.Listener) {
		m.Logger.Debug("rendezvous open", zap.Stringer("address", l.Addr()))
		gate.Serve(live, l, &c.group)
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
	warnTimer := m.warningTimer()
	var warning, graceEnds <-chan time.Time
	for c.contacts < c.size {
		if c.roster[0] != nil { // or this rank would warn of itself
			warning = warnTimer
		}
		select {
		case e := <-c.events:
			urgent := c.handle(e)
			if urgent {
				return c.failed()
			}
		case <-warning:
			c.log.Warn(fmt.Sprintf("start-up has waited %v at %v for %s of %d", m.WarnAfter, m.Point, fault.RankList(c.roster.awaited(c.size)), c.size))
		case <-graceEnds:
			return c.failed()
		case <-ctx.Done():
			c.note(failf(fault.Aborted, []int{0}, "rank 0 gave up"))
			return c.failed()
		}
		switch {
		case c.fault != nil && c.arrived == c.size:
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
	case g.entry == nil:
		if e.err == nil && e.Register != nil && 0 <= e.Register.Rank && e.Register.Rank < e.Register.Size {
			c.register(g, *e.Register)
		}
	case e.err != nil:
		c.note(failf(fault.PeerLost, []int{g.Rank}, "rank %d (%v) went away during start-up: %v", g.Rank, g.entry, e.err))
	case e.Quit != nil && e.Quit.Kind == fault.TimedOut:
		awaited := c.roster.awaited(c.size)
		c.note(failf(fault.TimedOut, awaited, "%s of %d did not join in time", fault.RankList(awaited), c.size))
		return true
	case e.Quit != nil:
		c.note(failf(e.Quit.Kind, []int{g.Rank}, "rank %d (%v) gave up: %s", g.Rank, g.entry, e.Quit.Text))
		return true
	case e.Lost != nil:
		c.note(e.Lost)
	case e.Contact != nil && c.planned && g.contact == nil:
		g.contact = e.Contact
		c.contacts++
	}
	return false
}

func (c *coordinator) register(g *client, r Registration) {
	g.entry = &entry{Registration: r}
	c.clients = append(c.clients, g)
	c.log.Debug("registered", zap.Int("peer", r.Rank), zap.Stringer("process", g.entry))
	if first := c.roster[r.Rank]; first != nil {
		if first.JobID != r.JobID && first.JobID != "" && r.JobID != "" {
			c.note(failf(fault.Mismatch, []int{r.Rank}, "%s is %q and %q on two processes that claim rank %d%s", jobIDName, first.JobID, r.JobID, r.Rank, sharedAddress))
		}
		c.note(failf(fault.Invalid, []int{r.Rank}, "two processes claim rank %d: %v and %v", r.Rank, first, g.entry))
		return
	}
	c.roster[r.Rank] = g.entry
	if r.Rank < c.size {
		c.arrived++
	}
	if r.Size != c.size {
		c.note(failf(fault.Mismatch, []int{r.Rank}, "Size is %d on rank %d and %d on rank 0", r.Size, r.Rank, c.size))
	}
}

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
	p := Plan{Job: uuid.New(), Home: c.roster[0].Machine.Stack}
	for _, g := range c.clients {
		if ip, external := p.externalAddr(g.conn, g.Machine); external && !slices.Contains(p.Proven, ip) {
			p.Proven = append(p.Proven, ip)
		}
	}
	c.announce(reply{Plan: &p})
}

func (c *coordinator) announce(r reply) {
	message := encode(r)
	var writers sync.WaitGroup
	for _, g := range c.clients {
		writers.Go(func() { _, _ = g.conn.Write(message) }) // readRequests reports a broken connection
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
