package rendezvous

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/lbcomm/lbcomm/internal/bootstrap/socket"
	"github.com/lbcomm/lbcomm/internal/settings"
)

// A Point is where ranks meet. A value serves one rank, in one rendezvous at a time.
type Point interface {
	fmt.Stringer
	// Reserved returns a port that the next rendezvous here will need, or 0.
	Reserved() uint16
	// id tells this rendezvous from others that may be found at the same address.
	id() uuid.UUID
	// open makes rank 0 reachable until closeAll returns, and passes each listener to serve.
	open(serve func(net.Listener)) (closeAll func(), err error)
	// candidates returns where rank 0 may be now. The rounds of a search count from 0.
	candidates(round int) ([]candidate, error)
}

// A candidate is an endpoint, and the id of the rendezvous expected there.
type candidate struct {
	socket.Endpoint
	id uuid.UUID
}

// Address is a Point with a given host and port.
type Address struct {
	Host     string
	Port     uint16
	ListenFD int // if positive, a listener on Port that rank 0 has inherited
}

func (a Address) String() string { return socket.TCP(a.Host, a.Port).Address }

// Reserved implements Point.
func (a Address) Reserved() uint16 { return a.Port }
func (Address) id() uuid.UUID      { return uuid.Nil }

//nolint:unparam // Point has the error, for File.
func (a Address) candidates(int) ([]candidate, error) {
	return []candidate{{Endpoint: socket.TCP(a.Host, a.Port)}}, nil
}

func (a Address) open(serve func(net.Listener)) (closeAll func(), err error) {
	l := a.inherited()
	if l == nil {
		l, err = socket.TCP(bindHost(a.Host), a.Port).Listen()
		if err != nil {
			return nil, fmt.Errorf("%w: LBCOMM_ADDR must name a free port on rank 0's machine", err)
		}
	}
	serve(l)
	return func() { l.Close() }, nil
}

// inherited returns nil if ListenFD is not what it should be, as after a
// wrapper script that passes on variables but not descriptors.
func (a Address) inherited() net.Listener {
	if a.ListenFD <= 0 {
		return nil
	}
	l, err := socket.Inherited(a.ListenFD, net.FileListener)
	if err != nil {
		return nil
	}
	if tcp, ok := l.Addr().(*net.TCPAddr); !ok || tcp.Port != int(a.Port) {
		l.Close()
		return nil
	}
	return l
}

// bindHost returns what to bind so as to be reached as host. A name binds all
// addresses: it may not resolve yet, or resolve to loopback on its own machine.
func bindHost(host string) string {
	if _, err := netip.ParseAddr(host); err == nil {
		return host
	}
	if strings.EqualFold(host, "localhost") {
		return socket.Loopback
	}
	return ""
}

// Named is a Point that follows from a job's name. On one machine it is a Unix
// socket. Otherwise rank 0 binds the first free one of a few ports derived from
// the name, and the others try them all.
type Named struct {
	Name  string
	Hosts []string // of rank 0's machine; none if all ranks are on it
	Ports settings.Ports
	// OtherHosts are tried in turn, one in a round, if rank 0 is not soon found on Hosts.
	OtherHosts []string
}

const (
	namedPorts = 4
	// roundsOnHosts take about a second.
	roundsOnHosts = 20
)

// aboveEphemeral holds ports that Linux does not hand out by default.
var aboveEphemeral = settings.Ports{First: 61000, Last: 65535}

func (n Named) String() string {
	if len(n.Hosts) == 0 {
		return "this machine's socket for " + n.Name
	}
	return fmt.Sprintf("%s, ports %v", strings.Join(n.Hosts, " or "), n.ports())
}

// Reserved implements Point.
func (n Named) Reserved() uint16 {
	if len(n.Hosts) == 0 && socket.HasAbstract {
		return 0
	}
	return n.ports()[0]
}

func (n Named) id() uuid.UUID { return uuid.NewSHA1(uuid.Nil, []byte(n.Name)) }

func (n Named) ports() []uint16 {
	r := n.Ports
	if r == (settings.Ports{}) {
		r = aboveEphemeral
	}
	id, span := n.id(), uint32(r.Last-r.First)+1
	start := binary.BigEndian.Uint32(id[:]) % span
	ports := make([]uint16, min(namedPorts, span))
	for i := range ports {
		ports[i] = r.First + uint16((start+uint32(i))%span)
	}
	return ports
}

// endpoints returns the rendezvous's candidates on some hosts or, given none, on this machine.
func (n Named) endpoints(hosts []string) (all []socket.Endpoint) {
	if len(hosts) == 0 && socket.HasAbstract {
		return []socket.Endpoint{socket.Abstract(uuid.NewSHA1(n.id(), fmt.Append(nil, os.Geteuid())))}
	}
	if len(hosts) == 0 {
		hosts = []string{socket.Loopback}
	}
	for _, host := range hosts {
		for _, port := range n.ports() {
			all = append(all, socket.TCP(host, port))
		}
	}
	return all
}

func (n Named) candidates(round int) (candidates []candidate, _ error) {
	hosts := n.Hosts
	if round >= roundsOnHosts && len(n.OtherHosts) > 0 {
		hosts = append(slices.Clip(hosts), n.OtherHosts[(round-roundsOnHosts)%len(n.OtherHosts)])
	}
	for _, e := range n.endpoints(hosts) {
		candidates = append(candidates, candidate{e, n.id()})
	}
	return candidates, nil
}

func (n Named) open(serve func(net.Listener)) (func(), error) {
	l, err := n.listen()
	if err != nil {
		return nil, err
	}
	serve(l)
	return func() { l.Close() }, nil
}

func (n Named) listen() (l net.Listener, err error) {
	var bind []string
	switch len(n.Hosts) {
	case 0:
	case 1:
		bind = []string{bindHost(n.Hosts[0])}
	default:
		bind = []string{""}
	}
	for _, e := range n.endpoints(bind) {
		l, err = e.Listen()
		if !socket.InUse(err) {
			return l, err
		}
	}
	return nil, fmt.Errorf("another job, or another rank 0, is already there: %w", err)
}
