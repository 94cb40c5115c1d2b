package gpu

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// A Backend carries a communicator's device data. Its methods start on an idle stream, and
// return once no work of theirs is left on the GPU.
type Backend interface {
	// Its Collective is for two or more ranks.
	backend.Backend[Call]
	// Send and Receive move a message, not empty, between two different ranks.
	Send(ctx context.Context, m *Message) error
	Receive(ctx context.Context, m *Message) error
}

// An Opener returns the Backend of a communicator. It is what a back end registers. It is
// local, and acquires nothing that would have to be closed.
type Opener func(info *call.Info) (Backend, error)

// Call is a rank's part in a collective.
type Call struct {
	*call.Valid
	// Dst and Src overlap only in that the rank's own block may be in place. In a
	// broadcast, both are the buffer.
	Dst, Src Buffer
	GPU      *Context
	Stream   driver.Stream
	// Alive ends when the communicator fails. Waits for anything but a call on it must watch this.
	Alive context.Context

	Layout call.Layout
	// Longest is the bytes in the longest block of any rank.
	Longest int
	origins []int // in a V form, where each rank's src has this rank's block
}

// Origin returns the offset, in a rank's src, of the block that this rank receives from it.
func (c *Call) Origin(from int) int {
	if c.Verb.Varying() {
		return c.origins[from]
	}
	sender := c.Valid.Layout(from, c.Layout.Ranks)
	return sender.Sent(c.Layout.Rank).Offset
}

// AgreeOnBlocks finds Longest and the origins. In a V form it is a collective, which checks
// that both ends of each block agree on its length.
func (c *Call) AgreeOnBlocks(ctx context.Context, slot backend.Slot, info *call.Info) error {
	l := &c.Layout
	if !c.Verb.Varying() {
		c.Longest = c.Own * c.Type.Size()
		return nil
	}
	type block struct {
		call.Span
		longest int
	}
	c.Longest = l.LongestSent()
	told, heard := make([]block, l.Ranks), make([]block, l.Ranks)
	for to := range told {
		told[to] = block{l.Sent(to), c.Longest}
	}
	if _, err := slot.Run(ctx, call.Spec{Verb: call.AllToAll, Type: elem.Uint8, Dst: elem.Bytes(heard), Src: elem.Bytes(told)}); err != nil {
		return err
	}
	c.origins = make([]int, l.Ranks)
	for from, sent := range heard {
		if expected := l.Received(from).Len; sent.Len != expected {
			sender, receiver := info.Members[from].World, info.Members[l.Rank].World
			return &fault.OpError{Ranks: []int{sender, receiver}, Err: fmt.Errorf("%w: rank %d sends %d elements to rank %d, which expects %d",
				fault.ErrMismatch, sender, sent.Len/c.Type.Size(), receiver, expected/c.Type.Size())}
		}
		c.origins[from], c.Longest = sent.Offset, max(c.Longest, sent.longest)
	}
	return nil
}

// Map is Access.Map for a buffer of one of the call's ranks, under the communicator's
// deadline. If that rank has left, it releases a and waits for the communicator to fail,
// since that failure is the one to report.
func (c *Call) Map(ctx context.Context, slot backend.Slot, a *Access, rank int, peer *Descriptor, at Address) (driver.Ptr, error) {
	stalled := false
	keepWaiting := func() bool {
		stalled = true
		return !slot.Stalled(ctx, rank)
	}
	p, err := a.Map(c.GPU, peer, at, keepWaiting)
	if errors.Is(err, ErrPeerLeft) {
		a.Release()
		for keepWaiting() {
			time.Sleep(time.Millisecond)
		}
	}
	if stalled {
		slot.Resumed()
	}
	return p, err
}

// Barrier is a barrier among a call's ranks, on the host.
func Barrier(ctx context.Context, slot backend.Slot) error {
	_, err := slot.Run(ctx, call.Spec{Verb: call.Barrier})
	return err
}

// AllGather completes all, in which each rank has set its own value. It holds no pointers.
func AllGather[T any](ctx context.Context, slot backend.Slot, all []T, rank int) error {
	_, err := slot.Run(ctx, call.Spec{Verb: call.AllGather, Type: elem.Uint8, Dst: elem.Bytes(all), Src: elem.Bytes(all[rank : rank+1])})
	return err
}

// OnAllRanks reports whether every rank has passed true.
func OnAllRanks(ctx context.Context, slot backend.Slot, ok bool) (bool, error) {
	_, err := slot.Run(ctx, call.Spec{Verb: call.AllReduce, Type: elem.Uint8, Op: elem.And, Dst: BytesOf(&ok), Src: BytesOf(&ok)})
	return ok && err == nil, err
}
