package engine

import (
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/stats"
)

// Comm is a communicator: an ordered set of ranks, and a context that keeps
// their traffic apart from any other's. A nil Comm, such as Split returns for
// NoColor, has no ranks, and calls on it are ErrInvalid.
//
// A derived communicator that the program can no longer reach is closed by the
// garbage collector, once its requests have ended. Unlike Close, that does not end
// the receives that peers have posted.
type Comm comm.Comm

func (c *Comm) core() *comm.Comm { return (*comm.Comm)(c) }

// Rank returns this rank's number, from 0; in a nil Comm, -1.
func (c *Comm) Rank() int { return c.core().Rank() }

// Size returns the number of ranks.
func (c *Comm) Size() int { return c.core().Size() }

// Name returns what errors call the communicator.
func (c *Comm) Name() string { return c.core().Name() }

// WorldRank returns a rank's number as Init gave it, also after Shrink, or -1 if
// there is no such rank.
func (c *Comm) WorldRank(rank int) int { return c.core().WorldRank(rank) }

// SameNode reports whether a rank is on this rank's node.
func (c *Comm) SameNode(rank int) bool { return c.core().SameNode(rank) }

// Stats returns what this rank has counted on the communicator.
func (c *Comm) Stats() stats.Snapshot { return c.core().Stats() }

// Abort fails the communicator on all its ranks with ErrAborted, unless it has
// failed already. It waits for no rank. cause may be nil. The error blames this
// rank, or if cause is a call's error, the ranks that cause blames.
func (c *Comm) Abort(cause error) { c.core().Abort(cause) }

// Err returns why the communicator has failed, ErrClosed once it is closed, or nil.
func (c *Comm) Err() error { return c.core().Err() }

// Close releases the communicator on this rank, and may be repeated. Calls still
// in progress end with ErrClosed. What was sent is still delivered, so it is no
// loss to peers that need nothing more from this rank. Derived communicators stay
// open; the rank leaves the job when it has closed them all.
//
// It fails if a peer on TCP has not taken what was sent to it within 30 s.
func (c *Comm) Close() error { return c.core().Close() }

// Span begins a stretch of this rank's own work, which the job's trace shows
// beside its calls. Any of the rank's communicators serves. Without a trace it
// returns nil, whose End does nothing.
//
//	defer c.Span("forward").End()
func (c *Comm) Span(name string) *stats.Span { return c.core().Span(name) }
