package tcp

import (
	"net"
	"sync"

	"github.com/lbcomm/lbcomm/internal/sys"
)

// Network is what all of one rank's links share.
type Network struct {
	wake func()

	mu     sync.Mutex // guards making the poller
	poller *sys.Poller
}

// NewNetwork returns a Network whose links call wake to end their rank's sleep.
func NewNetwork(wake func()) *Network { return &Network{wake: wake} }

// Open makes a link of conn, and takes it over. It is safe for concurrent use.
func (n *Network) Open(conn net.Conn) (*Link, error) {
	plain, ok := conn.(*net.TCPConn)
	if !ok || !sys.Available {
		return newLink(newPump(conn, n.wake)), nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.poller == nil {
		poller, err := sys.NewPoller(n.wake)
		if err != nil {
			return nil, err
		}
		n.poller = poller
	}
	socket, err := n.poller.Adopt(plain)
	if err != nil {
		return nil, err
	}
	return newLink(bareStream{socket}), nil
}

// A bareStream is a socket that the rank reads and writes itself.
type bareStream struct{ *sys.Socket }

// StopWriting has nothing to do, since no write outlasts its call.
func (bareStream) StopWriting() {}

// Close releases the Network, after its links.
func (n *Network) Close() {
	if n.poller != nil {
		n.poller.Close()
	}
}
