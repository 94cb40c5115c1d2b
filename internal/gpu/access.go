package gpu

import (
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/ipc"
)

// ErrUnreachable says that a peer's memory cannot be used from here, so that its data must
// go through the host.
var ErrUnreachable = errors.New("cannot map the peer's memory")

// ErrPeerLeft says that a peer's call has failed, and that its memory is its user's again.
var ErrPeerLeft = errors.New("the peer has left the call")

// Access is a rank's use of the buffers of its peers on the node. A peer in this process
// cannot leave its call meanwhile, so the rank must not wait for a peer before Release.
type Access struct {
	gpu      *Context
	locks    []*BufferLock
	mappings []*ipc.Mapping
}

// Map returns where c finds one of a peer's buffers, until Release. It waits for another
// process to answer for as long as keepWaiting reports true, and then returns ipc.ErrNoAnswer.
func (a *Access) Map(c *Context, peer *Descriptor, at Address, keepWaiting func() bool) (driver.Ptr, error) {
	if at.Ptr == 0 {
		return 0, nil
	}
	if peer.GPU != c.UUID() {
		if err := c.verifyPeer(peer, keepWaiting); err != nil {
			return 0, err
		}
	}
	return a.mapUnverified(c, peer, at, keepWaiting)
}

func (a *Access) mapUnverified(c *Context, peer *Descriptor, at Address, keepWaiting func() bool) (driver.Ptr, error) {
	a.gpu = c
	if c.sharesAddresses(peer) {
		lock := peer.lock.hold()
		if lock == nil {
			return 0, ErrPeerLeft
		}
		a.locks = append(a.locks, lock)
		return at.Ptr, nil
	}
	m, err := c.mappings.Acquire(peer.Context, at.id, keepWaiting)
	switch {
	case err == nil:
		a.mappings = append(a.mappings, m)
		return m.Base + (at.Ptr - at.base), nil
	case errors.Is(err, ipc.ErrWithdrawn):
		return 0, ErrPeerLeft
	case errors.Is(err, ipc.ErrNoAnswer):
		return 0, err
	}
	return 0, fmt.Errorf("%w: %w", ErrUnreachable, err)
}

// Release ends the use of all that Map has returned. No work on it may be left.
func (a *Access) Release() {
	for _, lock := range a.locks {
		lock.release()
	}
	for _, m := range a.mappings {
		a.gpu.mappings.Release(m)
	}
	a.locks, a.mappings = a.locks[:0], a.mappings[:0]
}

// sharesAddresses reports whether a peer is in this process.
func (c *Context) sharesAddresses(peer *Descriptor) bool {
	if peer.Context == c.id {
		return true
	}
	other, found := contextsByID.Load(peer.Context)
	return found && other.(*Context).AddressSpace() == c.AddressSpace()
}
