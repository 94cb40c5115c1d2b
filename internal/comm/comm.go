// Package comm is the concrete communicator behind engine.Comm, which converts to
// it at no cost. It starts jobs, derives communicators, and gives this module's
// other packages what the public API does not say: a matrix's shape, set-up traffic
// that counts no bytes, and exclusive calls that are made of several others.
package comm

import (
	"context"
	"errors"
	"runtime"
	"sync"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/progress"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/stats"
)

// Comm is a communicator. On a nil one every call is ErrInvalid.
type Comm struct {
	group       *progress.Group
	member      *member
	held        *resources
	settings    Settings
	usesBackend bool
	info        func() *call.Info

	splitting sync.Mutex // numbers the children in the order of their calls

	// These belong to the exclusive call that runs. The last two serve a back end.
	slot       *progress.Slot
	nestedCall call.Valid
	nested     call.Call
}

var errNilComm = errors.New("the communicator is nil: this rank is not one of its members")

func (c *Comm) isNil() bool { return c == nil || c.group == nil }

// Rank is engine.Comm.Rank.
func (c *Comm) Rank() int {
	if c.isNil() {
		return -1
	}
	return c.group.Rank
}

// Size is engine.Comm.Size.
func (c *Comm) Size() int {
	if c.isNil() {
		return 0
	}
	return len(c.group.Members)
}

// Name is engine.Comm.Name.
func (c *Comm) Name() string {
	if c.isNil() {
		return ""
	}
	return c.group.Name
}

// WorldRank is engine.Comm.WorldRank.
func (c *Comm) WorldRank(rank int) int {
	if rank < 0 || rank >= c.Size() {
		return -1
	}
	return c.group.Members[rank]
}

// SameNode is engine.Comm.SameNode.
func (c *Comm) SameNode(rank int) bool {
	world := c.WorldRank(rank)
	if world < 0 {
		return false
	}
	peers := c.member.endpoint.Peers()
	return peers[world].Node == peers[c.member.rank].Node
}

// Stats is engine.Comm.Stats.
func (c *Comm) Stats() stats.Snapshot {
	if c.isNil() {
		return stats.Snapshot{}
	}
	return c.held.stats()
}

// Abort is engine.Comm.Abort.
func (c *Comm) Abort(cause error) {
	if !c.isNil() {
		c.group.Abort(fault.OfAbort(c.member.rank, cause))
		runtime.KeepAlive(c)
	}
}

// Err is engine.Comm.Err.
func (c *Comm) Err() error {
	if c.isNil() {
		return fault.Local(fault.Invalid, "", errNilComm)
	}
	defer runtime.KeepAlive(c)
	return c.group.Err()
}

// Close is engine.Comm.Close.
func (c *Comm) Close() error {
	if c.isNil() {
		return nil
	}
	defer runtime.KeepAlive(c)
	return c.held.close((*progress.Group).Close)
}

// Alive returns a context that ends when the communicator fails or closes.
func (c *Comm) Alive() context.Context {
	if c.isNil() {
		return context.Background()
	}
	return c.group.Alive()
}

// Aborted returns the communicator's error if a rank has aborted it. Unlike Err,
// it does not count as the program's having seen a failure.
func (c *Comm) Aborted() error { return c.group.Aborted() }

// SetPairwise says that the communicator carries only messages between named
// ranks. A lost rank then fails those that need it, and not the communicator.
func (c *Comm) SetPairwise() { c.group.SetPairwise() }

// Info returns the communicator's fixed facts.
func (c *Comm) Info() *call.Info {
	if c.isNil() {
		return &call.Info{Rank: -1}
	}
	return c.info()
}

func (c *Comm) describe() *call.Info {
	cfg, peers := &c.member.config, c.member.endpoint.Peers()
	info := &call.Info{ID: c.group.ID(), Name: c.Name(), Rank: c.Rank(), Reproducible: c.settings.reproducible, GPUBackend: cfg.GPUBackend, Logger: cfg.Logger}
	for _, world := range c.group.Members {
		info.Members = append(info.Members, call.Member{World: world, Node: peers[world].Node, Process: peers[world].Process})
	}
	return info
}
