package runtime

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/gpu"
)

// group is what a rank keeps for the device calls on one communicator. It does not hold
// the communicator, so that the garbage collector can close one that has been dropped.
type group struct {
	info    *call.Info
	backend gpu.Backend
	err     error // why there is no backend
	tickets atomic.Uint32
	active  sync.WaitGroup // calls that are using the back end

	mu       sync.Mutex              // guards the rest
	contexts []*gpu.Context          // retained, as the back end may have state on them
	toSelf   map[int]*gpu.Allocation // copies of messages to oneself, by tag
	closed   bool
}

var errGroupClosed = closedError("the communicator is closed")

// groupOf returns the group of a communicator, or why it cannot have one.
func groupOf(c *comm.Comm) (*group, error) {
	if c.Size() == 0 {
		return nil, invalid("the communicator is nil")
	}
	g := comm.Attach(c, func() *group {
		g := &group{info: c.Info(), toSelf: map[int]*gpu.Allocation{}}
		var open gpu.Opener
		open, g.err = backend.Lookup[gpu.Opener](g.info.GPUBackend)
		if g.err == nil {
			g.backend, g.err = open(g.info)
		}
		return g
	})
	return g, g.err
}

// enter begins a call on a GPU, which active.Done ends.
func (g *group) enter(c *gpu.Context) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return errGroupClosed
	}
	if !slices.Contains(g.contexts, c) {
		c.Retain()
		g.contexts = append(g.contexts, c)
	}
	g.active.Add(1)
	return nil
}

// Close frees the back end.
func (g *group) Close() (err error) {
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	g.active.Wait()
	if g.err == nil {
		err = g.backend.Close()
	}
	for _, a := range g.toSelf {
		err = errors.Join(err, a.Free())
	}
	for _, c := range g.contexts {
		err = errors.Join(err, c.Release())
	}
	return err
}

// collective makes a call in its slot, on an idle stream.
func (g *group) collective(ctx context.Context, slot backend.Slot, c *gpu.Call) error {
	if err := g.enter(c.GPU); err != nil {
		return err
	}
	defer g.active.Done()
	if err := c.AgreeOnBlocks(ctx, slot, g.info); err != nil {
		return err
	}
	if !overwritesSrc(c) {
		return g.backend.Collective(ctx, slot, c)
	}
	return c.GPU.WithCopy(c.Src, c.Stream, func(snapshot gpu.Buffer) error {
		apart := *c
		apart.Src = snapshot
		return g.backend.Collective(ctx, slot, &apart)
	})
}

// overwritesSrc reports whether results could land on input that is still needed.
func overwritesSrc(c *gpu.Call) bool {
	l := &c.Layout
	if !c.Dst.Overlaps(c.Src) || (l.FromRoot || l.ToRoot) && l.Rank != l.Root {
		return false
	}
	return l.SplitSrc && l.SplitDst || c.Src.At(l.Sent(l.Rank).Offset) != c.Dst.At(l.Received(l.Rank).Offset)
}

// ticket is all of a device message that goes through the engine's matching. The data
// follows under library tags that the ticket names.
type ticket struct{ tag, bytes int64 }

// Each message takes two library tags, one each way, from the top quarter of the range.
const (
	firstTag = 3 << 29
	numTags  = 1 << 29
)

func (g *group) newTicket(bytes int) ticket {
	return ticket{tag: firstTag + int64(2*g.tickets.Add(1)%numTags), bytes: int64(bytes)}
}

// send sends the data of a ticket.
func (g *group) send(ctx context.Context, t ticket, m gpu.Message) error {
	m.SendTag, m.RecvTag = int(t.tag), int(t.tag)+1
	if m.Peer == g.info.Rank {
		return g.deliver(ctx, &m, g.sendToSelf)
	}
	return g.deliver(ctx, &m, g.backend.Send)
}

// receive receives the data of a ticket into the start of m's buffer.
func (g *group) receive(ctx context.Context, t ticket, m gpu.Message) error {
	if t.bytes < 0 || t.bytes > int64(m.Buffer.Len) {
		return fmt.Errorf("a message of %d bytes does not fit a buffer of %d", t.bytes, m.Buffer.Len)
	}
	m.SendTag, m.RecvTag, m.Buffer.Len = int(t.tag)+1, int(t.tag), int(t.bytes)
	if m.Peer == g.info.Rank {
		return g.deliver(ctx, &m, g.receiveFromSelf)
	}
	return g.deliver(ctx, &m, g.backend.Receive)
}

func (g *group) deliver(ctx context.Context, m *gpu.Message, move func(context.Context, *gpu.Message) error) error {
	if m.Buffer.Len == 0 {
		return nil
	}
	if err := g.enter(m.GPU); err != nil {
		return err
	}
	defer g.active.Done()
	return move(ctx, m)
}

// sendToSelf copies the message, so that its Send need not wait for a Recv that is behind
// it on the stream.
func (g *group) sendToSelf(ctx context.Context, m *gpu.Message) error {
	a, err := m.GPU.Scratch(m.Buffer.Len)
	if err != nil {
		return err
	}
	g.mu.Lock()
	g.toSelf[m.SendTag] = a
	g.mu.Unlock()
	if err := m.GPU.Finish(m.Stream, m.GPU.Copy(a.Base, m.Buffer.Ptr, m.Buffer.Len, m.Stream)); err != nil {
		return err
	}
	return m.SendControl(ctx, nil)
}

func (g *group) receiveFromSelf(ctx context.Context, m *gpu.Message) error {
	if err := m.RecvControl(ctx, nil); err != nil {
		return err
	}
	g.mu.Lock()
	a := g.toSelf[m.RecvTag]
	delete(g.toSelf, m.RecvTag)
	g.mu.Unlock()
	return errors.Join(m.GPU.Finish(m.Stream, m.GPU.Copy(m.Buffer.Ptr, a.Base, m.Buffer.Len, m.Stream)), a.Recycle())
}
