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

// Join waits until all ranks have met, or for at most a second after ctx ends.
func Join(ctx context.Context, m Meeting) (*Table, *Error) {
	if m.Self.Rank != 0 {
		conn, err := search(ctx, m)
		if err != nil {
			return nil, err
		}
		return m.exchange(ctx, conn)
	}
	conn, wait, err := coordinate(ctx, m)
	if err != nil {
		return nil, &Error{fault.Invalid, []int{0}, fmt.Errorf("rank 0 cannot open the rendezvous at %v: %w", m.Point, err)}
	}
	defer wait()
	return m.exchange(ctx, conn)
}

func (m Meeting) exchange(ctx context.Context, conn net.Conn) (*Table, *Error) {
	defer conn.Close()
	// After a failed write, the next read yields the reason or the same error.
	send := func(r request) { _, _ = conn.Write(encode(r)) }
	send(request{Register: &m.Self})
	// Leaving by way of the coordinator gives all ranks the same error.
	defer context.AfterFunc(ctx, func() {
		_ = conn.SetDeadline(time.Now().Add(grace))
		send(request{Quit: &failure{Kind: KindOfEnd(ctx), Text: context.Cause(ctx).Error()}})
	})()
	// Until all have registered, the coordinator may not see a rank end.
	registering, allRegistered := context.WithCancel(ctx)
	defer allRegistered()
	go func() {
		select {
		case exit := <-m.Exits:
			send(request{Lost: lostBefore(exit)})
		case <-registering.Done():
		}
	}()
	for {
		r, err := receive[reply](conn, maxReply)
		switch {
		case err != nil && ctx.Err() != nil:
			return nil, &Error{KindOfEnd(ctx), []int{0}, fmt.Errorf("rank 0 does not respond: %w", ctx.Err())}
		case err != nil:
			return nil, &Error{fault.PeerLost, []int{0}, fmt.Errorf("rank 0 went away during start-up: %w", err)}
		case r.Failure != nil && r.Failure.Kind == fault.Aborted && errors.Is(ctx.Err(), context.Canceled):
			return nil, &Error{fault.Aborted, r.Failure.Ranks, fmt.Errorf("start-up was abandoned: %w", ctx.Err())}
		case r.Failure != nil:
			return nil, r.Failure.asError()
		case r.Table != nil:
			return r.Table, nil
		case r.Plan != nil:
			allRegistered()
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

// KindOfEnd classifies a context that has ended.
func KindOfEnd(ctx context.Context) fault.Kind {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fault.TimedOut
	}
	return fault.Aborted
}
