package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/bootstrap/handshake"
	"github.com/lbcomm/lbcomm/internal/bootstrap/socket"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// backoff paces a wait that is usually over in milliseconds, but may take minutes.
// The more ranks wait, the less often each may trouble the name or file server.
type backoff struct {
	ranks int
	last  time.Duration
}

func (b *backoff) next() time.Duration {
	b.last = min(b.last+b.last/4+time.Millisecond, time.Duration(min(250+b.ranks, 5000))*time.Millisecond)
	return b.last
}

// seek connects to the coordinator, which may not be there yet. It keeps asking
// the Point for leads and follows all at once, so a dead end delays nothing.
func seek(ctx context.Context, m Meeting) (net.Conn, *Error) {
	type attempt struct {
		lead lead
		conn net.Conn
		err  error
	}
	var group sync.WaitGroup
	defer group.Wait()
	seeking, stop := context.WithCancel(ctx)
	defer stop()
	attempts := make(chan attempt)
	follow := func(l lead) {
		claim := handshake.Claim{Job: l.id, From: uint32(m.Self.Rank), To: m.Instance, TLS: l.Network == "tcp"}
		conn, err := socket.Dial(seeking, l.Endpoint, m.Token, claim)
		select {
		case attempts <- attempt{l, conn, err}:
		case <-seeking.Done():
			if err == nil {
				conn.Close()
			}
		}
	}

	pace := backoff{ranks: m.Self.Size}
	following := map[lead]bool{}
	obstacle := errors.New("no answer")
	explain := func() string {
		return fmt.Sprintf("rank %d cannot find rank 0 at %v (%v); if rank 0 has reached Init, set LBCOMM_ADDR to an address of its machine that all ranks can reach",
			m.Self.Rank, m.Point, obstacle)
	}
	late := m.lateness()
	for round, again := 0, time.After(0); ; {
		select {
		case <-again:
			leads, err := m.Point.leads(round)
			round++
			if err != nil {
				obstacle = err
			}
			for _, l := range leads {
				if !following[l] {
					following[l] = true
					group.Go(func() { follow(l) })
				}
			}
			again = time.After(pace.next())
		case a := <-attempts:
			if a.err == nil {
				return a.conn, nil
			}
			if err := m.hopeless(a.err); err != nil {
				return nil, err
			}
			if delete(following, a.lead); ctx.Err() == nil && a.err.Error() != obstacle.Error() {
				obstacle = a.err
				m.Logger.Debug("no rendezvous yet", zap.Error(obstacle))
			}
		case exit := <-m.Exits:
			return nil, lostBefore(exit).asError()
		case <-late:
			m.Logger.Warn(explain())
		case <-ctx.Done():
			return nil, &Error{KindOfEnd(ctx), []int{0}, fmt.Errorf("%s: %w", explain(), ctx.Err())}
		}
	}
}

// hopeless returns an Error if no later attempt can do better.
func (m Meeting) hopeless(err error) *Error {
	me := []int{m.Self.Rank}
	if _, ok := errors.AsType[*handshake.VersionError](err); ok {
		return &Error{fault.Mismatch, me, fmt.Errorf("rendezvous at %v: %w", m.Point, err)}
	}
	if errors.Is(err, handshake.ErrToken) {
		return &Error{fault.Invalid, me, fmt.Errorf(
			"rendezvous at %v: %w: either another job uses that address, or the ranks need one LBCOMM_TOKEN", m.Point, handshake.ErrToken)}
	}
	return nil
}
