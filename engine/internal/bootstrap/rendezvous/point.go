package rendezvous

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/google/uuid"

	"github.com/lbcomm/lbcomm/engine/internal/bootstrap/socket"
)

// A Point is where ranks meet. A value serves one rank in one rendezvous.
type Point interface {
	fmt.Stringer
	// id tells this rendezvous from others that may be found at the same address.
	id() uuid.UUID
	// open makes rank 0 reachable until shut returns, and passes each listener to serve.
	open(ctx context.Context, serve func(net.Listener)) (shut func(), err error)
	// leads returns where rank 0 may be now.
	leads(ctx context.Context) ([]lead, error)
}

// A lead is an endpoint, and the id of the rendezvous expected there.
type lead struct {
	socket.Endpoint
	id uuid.UUID
}

// Address is a Point that all ranks know in advance.
type Address struct {
	Host     string
	Port     uint16
	ListenFD int // if positive, a listener on Port that rank 0 has inherited
}

func (a Address) String() string { return socket.TCP(a.Host, a.Port).Address }
func (Address) id() uuid.UUID    { return uuid.Nil }

func (a Address) leads(context.Context) ([]lead, error) {
	return []lead{{Endpoint: socket.TCP(a.Host, a.Port)}}, nil
}

func (a Address) open(_ context.Context, serve func(net.Listener)) (func(), error) {
	l, err := a.listen()
	if err != nil {
		return nil, err
	}
	serve(l)
	return func() { l.Close() }, nil
}

func (a Address) listen() (net.Listener, error) {
	if a.ListenFD > 0 {
		f, err := socket.Inherited(a.ListenFD)
		if err != nil {
			return nil, fmt.Errorf("LBCOMM_LISTEN_FD: %w", err)
		}
		defer f.Close()
		return net.FileListener(f)
	}
	return net.Listen("tcp", socket.TCP(bindHost(a.Host), a.Port).Address)
}

// bindHost returns what to bind so as to be reached as host. A name binds all
// addresses: it may not resolve yet, or resolve to loopback on its own machine.
func bindHost(host string) string {
	if _, err := netip.ParseAddr(host); err == nil || strings.EqualFold(host, "localhost") {
		return host
	}
	return ""
}
