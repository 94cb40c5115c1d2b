package engine

import (
	"errors"
	"runtime"
	"sync"

	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/engine/internal/progress"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/stats"
)

// Comm is a communicator: an ordered set of ranks, and a context that keeps
// their traffic apart from any other's. A nil Comm, such as Split returns for
// NoColor, has no ranks, and calls on it are ErrInvalid.
//
// A derived communicator that the program can no longer reach is closed by the
// garbage collector, once its requests have ended. Unlike Close, that does not end
// the receives that peers have posted.
type Comm struct {
	group    *progress.Group
	member   *member
	held     *resources
	settings commSettings
	info     func() *call.Info

	splitting sync.Mutex // numbers the children in the order of their calls
}

var errNilComm = errors.New("the communicator is nil: this rank is not one of its members")

func (c *Comm) isNil() bool { return c == nil || c.group == nil }

// Rank returns this rank's number, from 0; in a nil Comm, -1.
func (c *Comm) Rank() int {
	if c.isNil() {
		return -1
	}
	return c.group.Rank
}

// Size returns the number of ranks.
func (c *Comm) Size() int {
	if c.isNil() {
		return 0
	}
	return len(c.group.Members)
}

// Name returns what errors call the communicator.
func (c *Comm) Name() string {
	if c.isNil() {
		return ""
	}
	return c.group.Name
}

// WorldRank returns a rank's number as Init gave it, also after Shrink, or -1 if
// there is no such rank.
func (c *Comm) WorldRank(rank int) int {
	if rank < 0 || rank >= c.Size() {
		return -1
	}
	return c.group.Members[rank]
}

// SameNode reports whether a rank is on this rank's node.
func (c *Comm) SameNode(rank int) bool {
	world := c.WorldRank(rank)
	if world < 0 {
		return false
	}
	peers := c.member.endpoint.Peers()
	return peers[world].Node == peers[c.member.rank].Node
}

// Stats returns what this rank has counted on the communicator.
func (c *Comm) Stats() stats.Snapshot {
	if c.isNil() {
		return stats.Snapshot{}
	}
	return c.group.Stats()
}

// Abort fails the communicator on all its ranks with ErrAborted, unless it has
// failed already. It waits for no rank. cause may be nil. The error blames this
// rank, or if cause is a call's error, the ranks that cause blames.
func (c *Comm) Abort(cause error) {
	if !c.isNil() {
		c.group.Abort(aborted(c.member.rank, cause))
		runtime.KeepAlive(c)
	}
}

func aborted(rank int, cause error) *fault.Fault {
	if cause == nil {
		return fault.New(fault.Aborted, []int{rank}, "rank %d aborted", rank)
	}
	blamed := []int{rank}
	if first, ok := errors.AsType[*OpError](cause); ok && len(first.Ranks) > 0 {
		blamed = first.Ranks
	}
	return fault.New(fault.Aborted, blamed, "rank %d aborted: %v", rank, cause).Because(cause)
}

// Err returns why the communicator has failed, ErrClosed once it is closed, or nil.
func (c *Comm) Err() error {
	if c.isNil() {
		return localError(fault.Invalid, "", errNilComm)
	}
	defer runtime.KeepAlive(c)
	return c.group.Err()
}

// Close releases the communicator on this rank, and may be repeated. Calls still
// in progress end with ErrClosed. What was sent is still delivered, so it is no
// loss to peers that need nothing more from this rank. Derived communicators stay
// open; the rank leaves the job when it has closed them all.
//
// It fails if a peer on TCP has not taken what was sent to it within 30 s.
func (c *Comm) Close() error {
	if c.isNil() {
		return nil
	}
	defer runtime.KeepAlive(c)
	return c.held.close((*progress.Group).Close)
}
