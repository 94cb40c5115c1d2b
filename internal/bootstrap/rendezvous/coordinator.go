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

// grace bounds the courtesies of a failing rendezvous: waiting for ranks that
// are about to arrive, so that they too learn the reason, and for that reason.
const grace = time.Second

// A guest is a connection to the coordinator.
type guest struct {
	conn net.Conn
	*entry
}

// An event is a guest's request, or the end of its connection.
type event struct {
	from *guest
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
	closeDoors func()
	guests     []*guest // those that have registered
	roster     roster
	arrived    int // ranks below size in roster
	planned    bool
	contacts   int
	fault      *failure // the first; it is announced when all have arrived, or after grace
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
		Admit:  func(conn net.Conn, _ handshake.Claim) { c.listenTo(live, conn) },
		Logger: m.Logger,
	}
	closeDoors, err := m.Point.open(func(l net.Listener) {
		m.Logger.Debug("rendezvous open", zap.Stringer("address", l.Addr()))
		gate.Serve(live, l, &c.group)
	})
	if err != nil {
		hangUp()
		return nil, nil, err
	}
	c.closeDoors = sync.OnceFunc(closeDoors)
	own, theirs := net.Pipe()
	c.group.Go(func() { c.listenTo(live, theirs) })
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
		c.closeDoors()
		c.announce(outcome)
	})
	return own, c.group.Wait, nil
}

// listenTo turns a connection's requests into events, until ctx ends.
func (c *coordinator) listenTo(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer socket.CloseAtEnd(ctx, conn)()
	g := &guest{conn: conn}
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
	late := m.lateness()
	var warning, patience <-chan time.Time
	for c.contacts < c.size {
		if c.roster[0] != nil { // or this rank would warn of itself
			warning = late
		}
		select {
		case e := <-c.events:
			if urgent := c.handle(e); urgent {
				return c.failed()
			}
		case <-warning:
			c.log.Warn(fmt.Sprintf("start-up has waited %v at %v for %s of %d", m.WarnAfter, m.Point, fault.RankList(c.roster.awaited(c.size)), c.size))
		case <-patience:
			return c.failed()
		case <-ctx.Done():
			c.note(failf(fault.Aborted, []int{0}, "rank 0 gave up"))
			return c.failed()
		}
		switch {
		case c.fault != nil && c.arrived == c.size:
			return c.failed()
		case c.fault != nil && patience == nil:
			patience = time.After(grace)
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

func (c *coordinator) register(g *guest, r Registration) {
	g.entry = &entry{Registration: r}
	c.guests = append(c.guests, g)
	c.log.Debug("registered", zap.Int("guest", r.Rank), zap.Stringer("process", g.entry))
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

// failed returns the first fault. A mismatch is judged by all who have arrived since.
func (c *coordinator) failed() reply {
	if c.fault.Kind == fault.Mismatch {
		if f := c.roster.disagreement(); f != nil {
			return reply{Failure: f}
		}
	}
	return reply{Failure: c.fault}
}

// plan ends registration. The doors close first, or a quick rank's next
// rendezvous could mistake this one for its own.
func (c *coordinator) plan() {
	c.closeDoors()
	c.planned = true
	p := Plan{Job: uuid.New(), Home: c.roster[0].Machine.Stack}
	for _, g := range c.guests {
		if ip, crossed := p.crossing(g.conn, g.Machine); crossed && !slices.Contains(p.Proven, ip) {
			p.Proven = append(p.Proven, ip)
		}
	}
	c.announce(reply{Plan: &p})
}

func (c *coordinator) announce(r reply) {
	message := encode(r)
	var writers sync.WaitGroup
	for _, g := range c.guests {
		writers.Go(func() { _, _ = g.conn.Write(message) }) // listenTo reports a broken connection
	}
	writers.Wait()
}

// crossing reports whether a guest's connection runs between machines, and if
// so the address of the given end.
func (p *Plan) crossing(end net.Conn, guest socket.Machine) (netip.Addr, bool) {
	tcp, ok := end.LocalAddr().(*net.TCPAddr)
	if !ok || tcp.IP.IsLoopback() || guest.Stack == p.Home {
		return netip.Addr{}, false
	}
	return tcp.AddrPort().Addr().Unmap(), true
}
