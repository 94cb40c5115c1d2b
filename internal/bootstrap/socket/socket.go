// Package socket opens, dials and serves a job's authenticated sockets.
package socket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/bootstrap/handshake"
)

// ErrRefused means that whoever was dialled does not listen there.
var ErrRefused = errors.New("refused")

// handshakeLimit is how long a Gate waits for a dialler's proof by default.
const handshakeLimit = 10 * time.Second

// retryPause spaces out attempts that failed for want of a kernel resource.
const retryPause = 10 * time.Millisecond

// Endpoint is an address as net.Dial takes it. Network is "tcp" or "unix".
type Endpoint struct{ Network, Address string }

// Listen binds the endpoint.
func (e Endpoint) Listen() (net.Listener, error) { return net.Listen(e.Network, e.Address) }

// Dial connects to an endpoint and proves the claim. An acceptor that is slow
// or frozen makes it wait for ctx. The connection has no deadline.
func Dial(ctx context.Context, to Endpoint, token string, claim handshake.Claim) (net.Conn, error) {
	return dial(ctx, to, token, claim, handshakeLimit)
}

// dial is Dial to a Gate with the given limit.
func dial(ctx context.Context, to Endpoint, token string, claim handshake.Claim, limit time.Duration) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1} // keepAlive sets it up
	for {
		start := time.Now()
		raw, err := dialer.DialContext(ctx, to.Network, to.Address)
		if errors.Is(err, syscall.EAGAIN) && Pause(ctx, retryPause) { // a Unix socket's backlog is full
			continue
		}
		if err != nil {
			return nil, classify(ctx, err)
		}
		keepAlive(raw)
		conn, err := guard(ctx, raw, func() (net.Conn, error) { return handshake.Dial(raw, token, claim) })
		// If either end was frozen, a living acceptor may have hung up at its limit.
		if hungUp(err) && time.Since(start) > limit/2 {
			continue
		}
		return conn, classify(ctx, err)
	}
}

func classify(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, os.ErrDeadlineExceeded): // ctx's, which net copies to the socket
		return context.DeadlineExceeded
	case hungUp(err), errors.Is(err, errConnRefused), errors.Is(err, handshake.ErrStranger), errors.Is(err, handshake.ErrToken):
		return fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return err
}

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, errConnReset) || errors.Is(err, errBrokenPipe)
}

// CloseAtEnd closes conn when ctx ends. stop, which is called once, reports whether
// it prevented that. If not, it returns when the descriptor is gone, which a second
// Close would not wait for.
func CloseAtEnd(ctx context.Context, conn io.Closer) (stop func() bool) {
	closed := make(chan struct{})
	prevent := context.AfterFunc(ctx, func() {
		defer close(closed)
		_ = conn.Close()
	})
	return func() bool {
		if prevent() {
			return true
		}
		<-closed
		return false
	}
}

// guard runs a handshake on raw until ctx ends, and closes raw unless it succeeds.
func guard(ctx context.Context, raw net.Conn, run func() (net.Conn, error)) (conn net.Conn, err error) {
	stop := CloseAtEnd(ctx, raw)
	err = checkOwner(raw)
	if err == nil {
		conn, err = run()
	}
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		raw.Close()
		return nil, err
	}
	return conn, nil
}

// Gate admits the connections that prove an expected claim.
type Gate struct {
	Token          string
	Expected       func(handshake.Claim) bool
	Admit          func(net.Conn, handshake.Claim) // owns the connection; called concurrently
	Logger         *zap.Logger
	HandshakeLimit time.Duration // 0 for the default

	warnVersion, warnAccept sync.Once // strangers must not flood the log
	sawWrongToken           atomic.Bool
}

// SawWrongToken reports whether a dialler has been turned away for its token.
func (g *Gate) SawWrongToken() bool { return g.sawWrongToken.Load() }

// Serve accepts until l is closed. Each connection has a goroutine in group,
// so a silent one delays nobody. The end of ctx ends the handshakes.
func (g *Gate) Serve(ctx context.Context, l net.Listener, group *sync.WaitGroup) {
	group.Go(func() {
		for {
			raw, err := l.Accept()
			switch {
			case err == nil:
				group.Go(func() { g.authenticate(ctx, raw) })
			case errors.Is(err, net.ErrClosed):
				return
			default:
				g.warnAccept.Do(func() { g.Logger.Warn("cannot accept a connection; retrying", zap.Error(err)) })
				if !Pause(ctx, retryPause) {
					return
				}
			}
		}
	})
}

func (g *Gate) authenticate(ctx context.Context, raw net.Conn) {
	keepAlive(raw)
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(g.HandshakeLimit, handshakeLimit))
	var claim handshake.Claim
	conn, err := guard(ctx, raw, func() (conn net.Conn, err error) {
		conn, claim, err = handshake.Accept(raw, g.Token, g.Expected)
		return conn, err
	})
	cancel()
	if err == nil {
		g.Admit(conn, claim)
		return
	}
	level := zap.DebugLevel
	if _, ok := errors.AsType[*handshake.VersionError](err); ok {
		g.warnVersion.Do(func() { level = zap.WarnLevel })
	} else if errors.Is(err, handshake.ErrToken) && g.sawWrongToken.CompareAndSwap(false, true) {
		level = zap.WarnLevel
	}
	g.Logger.Log(level, "turned a connection away", zap.Stringer("from", raw.RemoteAddr()), zap.Error(err))
}

// Pause sleeps for d, and reports whether ctx is still live.
func Pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
