// Package rendezvous brings the ranks of a job together.
//
// Rank 0 runs a coordinator at a Point that all ranks know, and every rank,
// rank 0 included, makes two exchanges with it:
//
//	Registration  ->  Plan    once all have registered and agree
//	Contact       ->  Table   once all have opened their sockets
//
// The first exchange comes before any rank listens, because only then is it
// known whether the job leaves the machine, and by which address. Either reply
// may instead be a failure, the same for all. Then the coordinator is gone.
//
// The same meeting yields every later world. To heal a job, its survivors and its restarted
// ranks meet at the first Point again (heal.go). To grow a world, its ranks meet newcomers,
// whom the coordinator numbers (grow.go).
//
// Over TCP the exchanges always use TLS. Ranks try ports that anybody may have
// bound, and whoever relayed the handshake from there could otherwise forge the Table.
package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/bootstrap/socket"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/jobenv"
)

// Meeting is one rank's part in a rendezvous.
type Meeting struct {
	Point  Point
	Token  string
	Self   Registration
	Listen func(Plan) (Contact, error) // opens the rank's own sockets
	Logger *zap.Logger
	// Instance tells apart rendezvous that share a Point by accident. A rank passes over
	// a coordinator with another, and looks further. Zero matches any.
	Instance uint32
	// Newcomers is how many of the last ranks register as Unranked. Those leave it 0.
	Newcomers int
	// WarnAfter, if positive, is how long to wait before logging for whom.
	WarnAfter time.Duration
	// Exits, if not nil, yields a rank that its launcher has seen end.
	Exits <-chan jobenv.Exit
	// HandshakeLimit is that of socket.Gate.
	HandshakeLimit time.Duration
}

// warningTimer fires once, when a warning is due.
func (m Meeting) warningTimer() <-chan time.Time {
	if m.WarnAfter <= 0 {
		return nil
	}
	return time.After(m.WarnAfter)
}

// The purposes of a connection. A newcomer to a world that grows passes over a job's own rendezvous.
const (
	forJob byte = iota
	forGrowth
)

func (m Meeting) purpose() byte {
	if m.Newcomers > 0 || m.Self.Rank == Unranked {
		return forGrowth
	}
	return forJob
}

// errUnwelcomed means that the coordinator was gone before it took note of a rank.
var errUnwelcomed = errors.New("rank 0 has not answered")

// Join waits until all ranks have met, or for at most a second after ctx ends.
func Join(ctx context.Context, m Meeting) (*Table, *Error) {
	if m.Self.Rank == 0 {
		return m.host(ctx)
	}
	for pauses := (backoff{ranks: m.Self.Size}); ; {
		conn, err := search(ctx, m)
		if err != nil {
			return nil, err
		}
		table, err := m.exchange(ctx, conn)
		// A rank that was not welcomed cannot tell whether the job is healing. It has just come too late.
		if err == nil || !errors.Is(err, errUnwelcomed) {
			return table, err
		}
		socket.Pause(ctx, pauses.next()) // if ctx ends, search says so
	}
}

// host is Join on rank 0.
func (m Meeting) host(ctx context.Context) (*Table, *Error) {
	for pauses, start := (backoff{}), time.Now(); ; {
		conn, wait, err := coordinate(ctx, m)
		// An earlier rank 0 that has come back to life holds the Point until a survivor turns it away.
		// A restarted rank 0 has grace to learn from that one that the job is healing.
		mayWait := socket.InUse(err) && (m.Self.Healing || time.Since(start) < grace)
		if mayWait && !m.Self.Healing {
			if failed := m.visitHolder(ctx); failed != nil {
				return nil, failed
			}
		}
		if mayWait && socket.Pause(ctx, pauses.next()) {
			continue
		}
		if err != nil {
			return nil, &Error{Kind: fault.Invalid, Ranks: []int{0}, Err: fmt.Errorf("rank 0 cannot open the rendezvous at %v: %w", m.Point, err)}
		}
		table, failed := m.exchange(ctx, conn)
		wait()
		return table, failed
	}
}

func (m Meeting) exchange(ctx context.Context, conn net.Conn) (*Table, *Error) {
	defer conn.Close()
	// After a failed write, the next read yields the reason or the same error.
	send := func(r request) { _, _ = conn.Write(encode(r)) }
	send(request{Register: &m.Self})
	// Leaving by way of the coordinator gives all ranks the same error.
	defer context.AfterFunc(ctx, func() {
		_ = conn.SetDeadline(time.Now().Add(grace))
		send(request{Quit: reasonToQuit(ctx)})
	})()
	// Until all have registered, the coordinator may not see a rank end.
	registering, allRegistered := context.WithCancel(ctx)
	defer allRegistered()
	go func() {
		select {
		case exit := <-m.Exits:
			send(request{Exit: &exit})
		case <-registering.Done():
		}
	}()
	var welcomed *welcome
	for {
		r, err := receive[reply](conn, maxReply)
		switch {
		case err != nil && ctx.Err() != nil:
			return nil, &Error{Kind: KindOfEnd(ctx), Ranks: []int{0}, Err: fmt.Errorf("rank 0 does not respond: %w", ctx.Err())}
		case err != nil && welcomed == nil:
			return nil, &Error{Kind: fault.PeerLost, Ranks: []int{0}, Err: fmt.Errorf("%w: %w", errUnwelcomed, err)}
		case err != nil:
			return nil, &Error{Kind: fault.PeerLost, Ranks: []int{0}, Err: fmt.Errorf("rank 0 went away during start-up: %w", err), Again: welcomed.Healing}
		case r.Failure != nil && r.Failure.Kind == fault.Aborted && errors.Is(ctx.Err(), context.Canceled):
			return nil, abandoned(ctx, r.Failure.Ranks)
		case r.Failure != nil:
			return nil, r.Failure.asError()
		case r.Welcome != nil:
			welcomed = r.Welcome
		case r.Table != nil:
			return r.Table, nil
		case r.Plan != nil && welcomed != nil:
			allRegistered()
			r.Plan.Rank = welcomed.Rank
			if ip, external := r.Plan.externalAddr(conn, m.Self.Machine); external {
				r.Plan.Proven = []netip.Addr{ip}
			}
			if contact, err := m.Listen(*r.Plan); err != nil {
				send(request{Quit: &failure{Kind: fault.Invalid, Text: err.Error()}})
			} else {
				send(request{Contact: &contact})
			}
		}
	}
}

// reasonToQuit describes a context that has ended. A cause that is an Error passes on its kind and blame.
func reasonToQuit(ctx context.Context) *failure {
	cause := context.Cause(ctx)
	if known, ok := errors.AsType[*Error](cause); ok {
		return failf(known.Kind, known.Ranks, "%v", known)
	}
	return failf(KindOfEnd(ctx), nil, "%v", cause)
}

// KindOfEnd classifies a context that has ended.
func KindOfEnd(ctx context.Context) fault.Kind {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fault.TimedOut
	}
	return fault.Aborted
}
