package progress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/engine/internal/bootstrap"
	"github.com/lbcomm/lbcomm/engine/internal/bootstrap/socket"
	"github.com/lbcomm/lbcomm/engine/internal/sys"
	"github.com/lbcomm/lbcomm/engine/internal/transport"
	"github.com/lbcomm/lbcomm/engine/internal/transport/shm"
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

// SharesMemory reports whether a world rank is expected to be in reach of shared memory.
func (e *Endpoint) SharesMemory(rank int) bool {
	return e.job.Peers[rank].Node == e.job.Peers[e.job.Rank].Node && (sys.Available || e.inProcess(rank))
}

// bestRoute returns the route to try first.
func (e *Endpoint) bestRoute(rank int, purpose byte) bootstrap.Route {
	switch {
	case purpose == forTCPLink:
		return bootstrap.TCP
	case e.inProcess(rank):
		return bootstrap.InProcess
	case e.SharesMemory(rank):
		return bootstrap.Unix
	default:
		return bootstrap.TCP
	}
}

// connect dials a rank by the first route, from the given one on, that leads to it. Since
// silence proves nothing, it keeps trying until all refuse or ctx ends. It takes no lock.
func (e *Endpoint) connect(ctx context.Context, rank int, route bootstrap.Route, purpose byte) (net.Conn, bootstrap.Route, error) {
	for attempt := 1; ; attempt++ {
		conn, err := e.job.Dial(ctx, rank, route, purpose)
		refused := errors.Is(err, bootstrap.ErrRefused)
		if refused && route == bootstrap.Unix {
			route = bootstrap.TCP // containers can share a host name and nothing else
			continue
		}
		if err == nil || refused || ctx.Err() != nil {
			return conn, route, err
		}
		if attempt == 3 {
			e.Logger.Warn("cannot reach a peer; still trying", zap.Int("peer", rank), zap.Error(err))
		}
		select {
		case <-time.After(min(time.Duration(attempt)*50*time.Millisecond, time.Second)):
		case <-ctx.Done():
		}
	}
}

func (e *Endpoint) dialHealth(ctx context.Context, rank int) (net.Conn, error) {
	conn, _, err := e.connect(ctx, rank, e.bestRoute(rank, forHealth), forHealth)
	return conn, err
}

// dial starts to set up a link that has its first frame to send.
func (e *Endpoint) dial(l *link) {
	l.state = dialling
	e.workers.Go(func() { e.dialBy(l, e.bestRoute(l.peer, l.purpose)) })
}

// dialBy does the work of dial. It takes the lock.
func (e *Endpoint) dialBy(l *link, route bootstrap.Route) {
	verdict := []byte{declined}
	conn, route, err := e.connect(e.ctx, l.peer, route, l.purpose)
	if err == nil {
		defer socket.CloseAtEnd(e.ctx, conn)()
		_, err = io.ReadFull(conn, verdict)
	}
	e.mu.Lock()
	won := err == nil && verdict[0] == accepted
	switch {
	case won:
		l.state = opening
	case l.state != dialling: // the peer's connection has arrived
	case err != nil:
		l.state, l.err = dead, err
	default:
		l.state = yielded
	}
	e.mu.Unlock()
	if won {
		e.establish(l, conn, route, true)
	} else if conn != nil {
		_ = conn.Close()
	}
}

// accept serves an authenticated connection. It takes the lock.
func (e *Endpoint) accept(conn net.Conn, from int, route bootstrap.Route, purpose byte) {
	if purpose == forHealth {
		e.monitor.Accept(conn, from)
		return
	}
	defer socket.CloseAtEnd(e.ctx, conn)()
	e.mu.Lock()
	l := e.link(linkKey{from, purpose})
	// When both ends dial at once, the lower rank's connection wins.
	verdict := declined
	if l.state == unused || l.state == yielded || l.state == dialling && from < e.job.Rank {
		l.state, verdict = opening, accepted
	}
	e.mu.Unlock()
	_, _ = conn.Write([]byte{verdict}) // if it fails, so does what follows
	if verdict == accepted {
		e.establish(l, conn, route, false)
	} else {
		_ = conn.Close()
	}
}

// establish turns the winning connection into a link. It takes the lock.
func (e *Endpoint) establish(l *link, conn net.Conn, route bootstrap.Route, dialler bool) {
	var opened transport.Link
	var err error
	if route == bootstrap.TCP {
		opened, err = e.tcp.Open(conn)
		if l.purpose == forNearLink {
			e.warnOfTCP(l.peer, nil)
		}
	} else {
		opened, err = e.shm.Open(conn, dialler)
	}
	if errors.Is(err, shm.ErrUnavailable) {
		e.warnOfTCP(l.peer, err)
		e.fallBackToTCP(l, conn, dialler)
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if err != nil {
		_ = conn.Close()
		l.state, l.err = dead, fmt.Errorf("setting up the link: %w", err)
		return
	}
	e.install(l, opened)
	e.Logger.Debug("linked", zap.Int("peer", l.peer), zap.String("transport", l.transportName()))
	e.wake()
}

// fallBackToTCP replaces a connection over which no memory could be shared. The
// acceptor closes it once it is ready for the dialler's next. It takes the lock.
func (e *Endpoint) fallBackToTCP(l *link, conn net.Conn, dialler bool) {
	next := yielded
	if dialler {
		_, _ = io.Copy(io.Discard, conn) // however it ends, the next dial tells what became of the peer
		next = dialling
	}
	e.mu.Lock()
	l.state = next
	e.mu.Unlock()
	_ = conn.Close()
	if dialler {
		e.dialBy(l, bootstrap.TCP)
	}
}

// warnOfTCP warns once, as what holds for one peer mostly holds for all. cause may be nil.
func (e *Endpoint) warnOfTCP(peer int, cause error) {
	e.warnedOfTCP.Do(func() {
		e.Logger.Warn("a peer on this node is out of reach of shared memory; using TCP", zap.Int("peer", peer), zap.Error(cause))
	})
}
