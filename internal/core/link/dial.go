package link

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/bootstrap"
	"github.com/lbcomm/lbcomm/internal/bootstrap/socket"
	"github.com/lbcomm/lbcomm/internal/core/link/shm"
	"github.com/lbcomm/lbcomm/internal/core/link/transport"
)

// What a connection is for.
const (
	forHealth byte = iota
	forNearLink
	forTCPLink
)

// The answer to a rank that dials a link.
const (
	declined byte = iota // the two dialled at once, and the other connection wins
	accepted
)

// bestRoute returns the route to try first.
func (t *Table) bestRoute(rank int, purpose byte) bootstrap.Route {
	switch {
	case purpose == forTCPLink:
		return bootstrap.TCP
	case t.InProcess(rank):
		return bootstrap.InProcess
	case t.SharesMemory(rank):
		return bootstrap.Unix
	default:
		return bootstrap.TCP
	}
}

// connect dials a rank by the first route, from the given one on, that leads to it. Since
// silence proves nothing, it keeps trying until all refuse or ctx ends. It takes no lock.
func (t *Table) connect(ctx context.Context, rank int, route bootstrap.Route, purpose byte) (net.Conn, bootstrap.Route, error) {
	for attempt := 1; ; attempt++ {
		conn, err := t.job.Dial(ctx, rank, route, purpose)
		refused := errors.Is(err, bootstrap.ErrRefused)
		if refused && route == bootstrap.Unix {
			route = bootstrap.TCP // containers can share a host name and nothing else
			continue
		}
		if err == nil || refused || ctx.Err() != nil {
			return conn, route, err
		}
		if attempt == 3 {
			t.log.Warn("cannot reach a peer; still trying", zap.Int("peer", rank), zap.Error(err))
		}
		select {
		case <-time.After(min(time.Duration(attempt)*50*time.Millisecond, time.Second)):
		case <-ctx.Done():
		}
	}
}

// DialHealth is a health.Dialer. It takes no lock.
func (t *Table) DialHealth(ctx context.Context, rank int) (net.Conn, error) {
	conn, _, err := t.connect(ctx, rank, t.bestRoute(rank, forHealth), forHealth)
	return conn, err
}

// dial starts to set up a link that has its first frame to send.
func (t *Table) dial(l *Link) {
	l.state = dialling
	t.workers.Go(func() { t.dialBy(l, t.bestRoute(l.Peer, l.purpose)) })
}

// dialBy does the work of dial. It takes the lock.
func (t *Table) dialBy(l *Link, route bootstrap.Route) {
	answer := []byte{declined}
	conn, route, err := t.connect(t.ctx, l.Peer, route, l.purpose)
	if err == nil {
		defer socket.CloseAtEnd(t.ctx, conn)()
		_, err = io.ReadFull(conn, answer)
	}
	t.owner.Lock()
	won := err == nil && answer[0] == accepted
	switch {
	case won:
		l.state = opening
	case l.state != dialling: // the peer's connection has arrived
	case err != nil:
		l.state, l.err = dead, err
	default:
		l.state = yielded
	}
	t.owner.Unlock()
	if won {
		t.establish(l, conn, route, true)
	} else if conn != nil {
		_ = conn.Close()
	}
}

// Accept serves an authenticated connection. It takes the lock.
func (t *Table) Accept(conn net.Conn, from int, route bootstrap.Route, purpose byte) {
	if purpose == forHealth {
		t.owner.AcceptHealth(conn, from)
		return
	}
	defer socket.CloseAtEnd(t.ctx, conn)()
	t.owner.Lock()
	l := t.link(key{from, purpose})
	// When both ends dial at once, the lower rank's connection wins.
	answer := declined
	if l.state == unused || l.state == yielded || l.state == dialling && from < t.job.Rank {
		l.state, answer = opening, accepted
	}
	t.owner.Unlock()
	_, _ = conn.Write([]byte{answer}) // if it fails, so does what follows
	if answer == accepted {
		t.establish(l, conn, route, false)
	} else {
		_ = conn.Close()
	}
}

// establish turns the winning connection into a link. It takes the lock.
func (t *Table) establish(l *Link, conn net.Conn, route bootstrap.Route, dialler bool) {
	var opened transport.Link
	var err error
	if route == bootstrap.TCP {
		opened, err = t.tcp.Open(conn)
		if l.purpose == forNearLink {
			t.warnOfTCP(l.Peer, nil)
		}
	} else {
		opened, err = t.shm.Open(conn, dialler)
	}
	if errors.Is(err, shm.ErrUnavailable) {
		t.warnOfTCP(l.Peer, err)
		t.fallBackToTCP(l, conn, dialler)
		return
	}
	t.owner.Lock()
	defer t.owner.Unlock()
	if err != nil {
		_ = conn.Close()
		l.state, l.err = dead, fmt.Errorf("setting up the link: %w", err)
		return
	}
	t.Install(l, opened)
	t.log.Debug("linked", zap.Int("peer", l.Peer), zap.String("transport", l.Transport()))
	t.owner.Wake()
}

// fallBackToTCP replaces a connection over which no memory could be shared. The
// acceptor closes it once it is ready for the dialler's next. It takes the lock.
func (t *Table) fallBackToTCP(l *Link, conn net.Conn, dialler bool) {
	next := yielded
	if dialler {
		_, _ = io.Copy(io.Discard, conn) // however it ends, the next dial tells what became of the peer
		next = dialling
	}
	t.owner.Lock()
	l.state = next
	t.owner.Unlock()
	_ = conn.Close()
	if dialler {
		t.dialBy(l, bootstrap.TCP)
	}
}

// warnOfTCP warns once, as what holds for one peer mostly holds for all. cause may be nil.
func (t *Table) warnOfTCP(peer int, cause error) {
	t.warnedOfTCP.Do(func() {
		t.log.Warn("a peer on this node is out of reach of shared memory; using TCP", zap.Int("peer", peer), zap.Error(cause))
	})
}
