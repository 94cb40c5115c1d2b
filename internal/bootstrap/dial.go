package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/lbcomm/lbcomm/internal/bootstrap/iface"
	"github.com/lbcomm/lbcomm/internal/bootstrap/socket"
)

// Route is a way to reach a peer.
type Route uint8

const (
	// InProcess is a net.Pipe to a peer in the same process.
	InProcess Route = iota
	// Unix is a *net.UnixConn to a peer of the same user and network
	// namespace, on Linux. Nothing has been read ahead.
	Unix
	// TCP is a *net.TCPConn with keep-alive, no delay or deadline, and nothing
	// read ahead. With Options.TLS it is a *tls.Conn between nodes.
	TCP
)

func (r Route) String() string {
	return [...]string{InProcess: "in-process", Unix: "unix", TCP: "tcp"}[r]
}

// ErrRefused means that a peer does not listen on a route: it has closed or
// died, or the route does not lead to it. A peer that is merely slow, frozen or
// cut off never causes it.
var ErrRefused = socket.ErrRefused

var (
	errLeft    = fmt.Errorf("%w: the rank has left the job", ErrRefused)
	errNoRoute = fmt.Errorf("%w: the route does not lead to that rank", ErrRefused)
)

// Dial returns an authenticated connection to a rank, whose handler is told the
// purpose. It waits for that rank to Serve, for as long as ctx allows.
func (j *Job) Dial(ctx context.Context, rank int, route Route, purpose byte) (conn net.Conn, err error) {
	if route == InProcess {
		conn, err = j.dialPipe(ctx, rank, purpose)
	} else {
		conn, err = j.dialSocket(ctx, rank, route, purpose)
	}
	if err != nil {
		return nil, fmt.Errorf("dial rank %d on %s (%v): %w", rank, j.Peers[rank].Host, route, err)
	}
	return conn, nil
}

// jobInProcess finds the Job of a peer in this process.
func jobInProcess(p *Peer) (*Job, error) {
	if p.Process != thisProcess {
		return nil, errNoRoute
	}
	j, ok := openJobs.Load(p.ID)
	if !ok {
		return nil, errLeft
	}
	return j.(*Job), nil
}

func (j *Job) dialPipe(ctx context.Context, rank int, purpose byte) (net.Conn, error) {
	peer, err := jobInProcess(&j.Peers[rank])
	if err != nil {
		return nil, err
	}
	select {
	case <-peer.serving:
	case <-peer.ctx.Done():
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	peer.mu.Lock()
	defer peer.mu.Unlock()
	if peer.ctx.Err() != nil {
		return nil, errLeft
	}
	mine, theirs := net.Pipe()
	peer.group.Go(func() { peer.handle(theirs, j.Rank, InProcess, purpose) })
	return mine, nil
}

func (j *Job) dialSocket(ctx context.Context, rank int, route Route, purpose byte) (net.Conn, error) {
	endpoints, err := j.endpoints(&j.Peers[rank], route)
	for _, to := range endpoints {
		conn, failure := socket.Dial(ctx, to, j.options.Token, j.claim(j.Rank, rank, route, purpose))
		if failure == nil {
			return conn, nil
		}
		if err == nil {
			err = failure // the best address has the most telling error
		}
		if errors.Is(err, ErrRefused) {
			break
		}
	}
	return nil, err
}

// endpoints lists where a peer listens on a route, best first.
func (j *Job) endpoints(p *Peer, route Route) ([]socket.Endpoint, error) {
	me := &j.Peers[j.Rank]
	switch {
	case route == Unix && socket.HasAbstract:
		return []socket.Endpoint{socket.Abstract(p.ID)}, nil
	case route == Unix:
		return nil, errNoRoute
	case p.port == 0:
		peer, err := jobInProcess(p)
		if err != nil {
			return nil, err
		}
		l, err := peer.listener(TCP, func() (net.Listener, error) { return socket.ListenWithin(j.options.Ports, socket.Loopback, 0) })
		if err != nil {
			return nil, err
		}
		return []socket.Endpoint{socket.TCP(socket.Loopback, socket.Port(l))}, nil
	case len(p.addrs) == 0 || p.stack == me.stack:
		return []socket.Endpoint{socket.TCP(socket.Loopback, p.port)}, nil
	}
	var endpoints []socket.Endpoint
	for _, addr := range iface.Order(p.addrs, me.addrs) {
		endpoints = append(endpoints, socket.TCP(addr.String(), p.port))
	}
	return endpoints, nil
}
