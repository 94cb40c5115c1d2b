package gpu

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
)

// Call is a rank's part in a collective.
type Call struct {
	Spec     call.Spec
	Dst, Src Buffer // in a broadcast, both are the buffer
	GPU      *Context
	Stream   driver.Stream
	// Alive ends when the communicator fails, which only calls on it notice unaided.
	Alive  context.Context
	Layout Layout // set by the Group
}

// Backend carries a communicator's device data. Its methods start on an idle
// stream, and return once no work of theirs is left on the GPU.
type Backend interface {
	// Collective is called by one goroutine at a time. The only overlap between
	// Dst and Src is that the rank's own block may be in place. It must make a
	// call on inner before it moves data, which checks the ranks' signatures.
	Collective(ctx context.Context, inner call.Runner, c *Call) error
	// Send and Receive move a message, not empty, between two different ranks.
	Send(ctx context.Context, m *Message) error
	Receive(ctx context.Context, m *Message) error
	Close() error
}

// NewNCCL makes the back end "nccl", which may leave calls to builtin, and closes
// it. Package engine/nccl sets it.
var NewNCCL func(info *call.Info, builtin Backend) (Backend, error)

// Group is what a rank keeps for the device calls on one communicator.
type Group struct {
	port    call.Runner
	info    *call.Info
	backend Backend
	err     error // why there is no backend
	tickets atomic.Uint32

	mu       sync.Mutex
	contexts []*Context          // retained, as the back end may have state on them
	parcels  map[int]*Allocation // messages to oneself, by tag
	closed   bool
	active   sync.WaitGroup // calls that are using the back end
}

// GroupOf returns the Group of a communicator, or why it cannot have one.
func GroupOf(port *comm.Comm) (*Group, error) {
	g := comm.Attach(port, func() *Group { return NewGroup(port, port.Info()) })
	return g, g.err
}

// NewGroup returns a Group whose messages go by port.
func NewGroup(port call.Runner, info *call.Info) *Group {
	g := &Group{port: port, info: info, parcels: map[int]*Allocation{}}
	switch builtin := newBuiltin(g.info); {
	case g.info.GPUBackend != "nccl":
		g.backend = builtin
	case NewNCCL == nil:
		g.err = errors.New(`GPUBackend is "nccl", but the program lacks: import _ "github.com/lbcomm/lbcomm/engine/nccl"`)
	default:
		g.backend, g.err = NewNCCL(g.info, builtin)
	}
	return g
}

var errGroupClosed = errors.New("the communicator is closed")

// enter begins a call on card, which active.Done ends.
func (g *Group) enter(gc *Context) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return errGroupClosed
	}
	if !slices.Contains(g.contexts, gc) {
		gc.retain()
		g.contexts = append(g.contexts, gc)
	}
	g.active.Add(1)
	return nil
}

// Close frees the back end, and the mappings that it may have left behind.
func (g *Group) Close() (err error) {
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	g.active.Wait()
	if g.err == nil {
		err = g.backend.Close()
	}
	for _, a := range g.parcels {
		err = errors.Join(err, a.Free())
	}
	for _, gc := range g.contexts {
		gc.imports.dropIdle()
		err = errors.Join(err, gc.Release())
	}
	return err
}

// Collective makes a valid call from inside its Compose, on an idle stream.
func (g *Group) Collective(ctx context.Context, inner call.Runner, c *Call) error {
	if err := g.enter(c.GPU); err != nil {
		return err
	}
	defer g.active.Done()
	c.Layout = newLayout(&c.Spec, g.info.Rank, len(g.info.Members))
	if c.Layout.varying {
		if err := c.Layout.agree(ctx, inner, g.info, c.Spec.Type); err != nil {
			return err
		}
	}
	if !c.overwritesSrc(g.info.Rank) {
		return g.backend.Collective(ctx, inner, c)
	}
	return c.GPU.WithCopy(c.Src, c.Stream, func(snapshot Buffer) error {
		apart := *c
		apart.Src = snapshot
		return g.backend.Collective(ctx, inner, &apart)
	})
}

// overwritesSrc reports whether results could land on input that is still needed.
func (c *Call) overwritesSrc(rank int) bool {
	l := &c.Layout
	if !c.Dst.Overlaps(c.Src) || (l.fromRoot || l.toRoot) && rank != l.root {
		return false
	}
	return l.srcSplit && l.dstSplit || c.Src.At(l.Sent(rank, rank).Offset) != c.Dst.At(l.Received(rank, rank).Offset)
}
