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
// The more ranks wait, the less often each may query the name or file server.
type backoff struct {
	ranks int
	last  time.Duration
}

func (b *backoff) next() time.Duration {
	b.last = min(b.last+b.last/4+time.Millisecond, time.Duration(min(50+b.ranks, 5000))*time.Millisecond)
	return b.last
}

// dialLimit ends an attempt on an address that a host name no longer stands for, as
// when a pod has been replaced. It outlasts a slow name server and a slow handshake.
const dialLimit = 15 * time.Second

// search connects to the coordinator, which may not be there yet. It keeps asking
// the Point for candidates and dials all at once, so one that does not answer delays nothing.
func search(ctx context.Context, m Meeting) (net.Conn, *Error) {
	type attempt struct {
		candidate candidate
		conn      net.Conn
		err       error
	}
	var group sync.WaitGroup
	defer group.Wait()
	searching, stop := context.WithCancel(ctx)
	defer stop()
	attempts := make(chan attempt)
	dial := func(l candidate) {
		claim := handshake.Claim{Job: l.id, From: uint32(m.Self.Rank), To: m.Instance, Purpose: m.purpose(), TLS: l.Network == "tcp"}
		limited, cancel := context.WithTimeout(searching, dialLimit)
		defer cancel()
		conn, err := socket.Dial(limited, l.Endpoint, m.Token, claim)
		select {
		case attempts <- attempt{l, conn, err}:
		case <-searching.Done():
			if err == nil {
				conn.Close()
			}
		}
	}

	pauses := backoff{ranks: m.Self.Size}
	dialling := map[candidate]bool{}
	lastErr := errors.New("no answer")
	late := m.warningTimer()
	for round, again := 0, time.After(0); ; {
		select {
		case <-again:
			candidates, err := m.Point.candidates(round)
			round++
			if err != nil {
				lastErr = err
			}
			for _, l := range candidates {
				if !dialling[l] {
					dialling[l] = true
					group.Go(func() { dial(l) })
				}
			}
			again = time.After(pauses.next())
		case a := <-attempts:
			if a.err == nil {
				return a.conn, nil
			}
			if err := m.permanentError(a.err); err != nil {
				return nil, err
			}
			delete(dialling, a.candidate)
			if ctx.Err() == nil && a.err.Error() != lastErr.Error() {
				lastErr = a.err
				m.Logger.Debug("no rendezvous yet", zap.Error(lastErr))
			}
		case exit := <-m.Exits:
			if f := afterExit(exit, m.Self.Healing); f != nil {
				return nil, f.asError()
			}
		case <-late:
			m.Logger.Warn(m.explainSearch(lastErr))
		case <-ctx.Done():
			if KindOfEnd(ctx) == fault.Aborted {
				return nil, abandoned(ctx, Blame(m.Self.Rank))
			}
			return nil, &Error{Kind: fault.TimedOut, Ranks: []int{0}, Err: fmt.Errorf("%s: %w", m.explainSearch(lastErr), ctx.Err())}
		}
	}
}

func (m Meeting) explainSearch(cause error) string {
	if m.Self.Rank == Unranked {
		return fmt.Sprintf("no Grow is under way at %v (%v): none has begun there, or it had all its newcomers", m.Point, cause)
	}
	advice := "if rank 0 has reached Init, set LBCOMM_ADDR to an address of its machine that all ranks can reach"
	switch {
	case m.Self.Healing:
		advice = "it has neither called Heal nor been started again"
	case m.Newcomers > 0:
		advice = "the address must be one of its machine that all ranks can reach"
	}
	return fmt.Sprintf("rank %d cannot find rank 0 at %v (%v); %s", m.Self.Rank, m.Point, cause, advice)
}

// permanentError returns an Error if no later attempt can do better.
func (m Meeting) permanentError(err error) *Error {
	me := Blame(m.Self.Rank)
	if _, ok := errors.AsType[*handshake.VersionError](err); ok {
		return &Error{Kind: fault.Mismatch, Ranks: me, Err: fmt.Errorf("rendezvous at %v: %w", m.Point, err)}
	}
	if errors.Is(err, handshake.ErrToken) {
		return &Error{Kind: fault.Invalid, Ranks: me, Err: fmt.Errorf(
			"rendezvous at %v: %w: either another job uses that address, or the ranks need one LBCOMM_TOKEN", m.Point, handshake.ErrToken)}
	}
	return nil
}
