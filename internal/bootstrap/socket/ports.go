package socket

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"

	"github.com/lbcomm/lbcomm/internal/settings"
)

// Loopback is where the ranks of one machine listen.
const Loopback = "127.0.0.1"

// ListenWithin binds a free port of r other than reserved. The zero range leaves
// the choice to the system, and an empty host stands for all addresses.
func ListenWithin(r settings.Ports, host string, reserved uint16) (net.Listener, error) {
	if r == (settings.Ports{}) {
		return TCP(host, 0).Listen()
	}
	n := int(r.Last-r.First) + 1
	start := rand.IntN(n) // so that a node's ranks do not all contend for the first
	for i := range n {
		port := r.First + uint16((start+i)%n)
		if port == reserved {
			continue
		}
		if l, err := TCP(host, port).Listen(); !InUse(err) {
			return l, err
		}
	}
	return nil, fmt.Errorf("no port of %d-%d is free: LBCOMM_PORTS needs one for each rank of a node", r.First, r.Last)
}

// InUse reports whether listening failed because somebody else has the address.
func InUse(err error) bool { return errors.Is(err, errAddrInUse) }

// TCP returns the endpoint of a port on a host, given by name or address.
func TCP(host string, port uint16) Endpoint {
	return Endpoint{"tcp", net.JoinHostPort(host, strconv.Itoa(int(port)))}
}

// Port returns the port of a TCP listener.
func Port(l net.Listener) uint16 { return l.Addr().(*net.TCPAddr).AddrPort().Port() }
