// Package staged is the route that always works. Data goes in chunks to pinned host memory,
// between the ranks as host data does, and up again; the three steps overlap. Within one node
// the ranks share that memory instead, so that the processor copies nothing.
package staged

import (
	"cmp"
	"context"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
)

// Route stages one communicator's collectives.
type Route struct {
	node nodeBuffer
}

// New returns the Route of a communicator.
func New(info *call.Info) *Route {
	return &Route{node: nodeBuffer{off: !info.OneNode() || len(info.Members) > maxNodeRanks}}
}

// Close frees the Route's memory.
func (r *Route) Close() error { return r.node.close() }

// hostVerbs carry the chunks, whose blocks are uneven even where the call's are not.
var hostVerbs = map[call.Verb]call.Verb{
	call.ReduceScatter: call.ReduceScatterV, call.Gather: call.GatherV, call.AllGather: call.AllGatherV,
	call.Scatter: call.ScatterV, call.AllToAll: call.AllToAllV,
}

// Collective carries the blocks between ranks that have different leaders, as the others
// have gone on the GPU. Of a reduction it carries all.
func (r *Route) Collective(ctx context.Context, slot backend.Slot, c *gpu.Call, leaders []int) error {
	if c.Longest == 0 {
		return nil
	}
	l, t := &c.Layout, newTransfer(c, leaders)
	if err := r.node.open(ctx, slot, c); err != nil {
		return err
	}
	if r.node.memory != nil {
		return c.GPU.WithStaging(func(s *gpu.Staging) error { return r.node.run(ctx, slot, c, t, s) })
	}
	spec := call.Spec{Verb: cmp.Or(hostVerbs[c.Verb], c.Verb), Type: elem.Uint8, Root: c.Root}
	if c.Verb.Reduces() {
		spec.Type, spec.Op = c.Type, c.Op
	}
	isRoot := l.Rank == l.Root
	exchange := func(out, in chunk) error {
		spec.Src, spec.Dst = out.data, in.data
		if l.SplitSrc && (isRoot || !l.FromRoot) {
			spec.Send.Counts = out.counts(spec.Type)
		}
		if l.SplitDst && (isRoot || !l.ToRoot) {
			spec.Recv.Counts = in.counts(spec.Type)
		}
		if spec.Verb == call.Broadcast {
			spec.Src = nil
		}
		_, err := slot.Run(ctx, spec)
		return err
	}
	return c.GPU.WithStaging(func(s *gpu.Staging) error { return t.run(s, exchange) })
}

func newTransfer(c *gpu.Call, leaders []int) *transfer {
	l := &c.Layout
	// A block that has gone on the GPU is left out, unless the host call takes it to
	// all ranks anyway.
	block := func(buffer gpu.Buffer, span call.Span, peer int) piece {
		delivered := !c.Verb.Reduces() && leaders[peer] == leaders[l.Rank]
		if delivered && !l.FansOut() {
			return piece{}
		}
		return piece{ptr: buffer.At(span.Offset), bytes: span.Len, skip: delivered}
	}
	t := &transfer{longest: c.Longest, pieces: 1, inPlace: !l.SplitSrc && !l.SplitDst}
	if !t.inPlace {
		t.pieces = l.Ranks
	}
	for to, end := peers(l, l.SplitSrc, l.ToRoot); to < end; to++ {
		p := block(c.Src, l.Sent(to), to)
		p.skip = false // other ranks need it
		t.out = append(t.out, p)
	}
	for from, end := peers(l, l.SplitDst, l.FromRoot); from < end; from++ {
		t.in = append(t.in, block(c.Dst, l.Received(from), from))
	}
	return t
}

// peers returns a rank for each block of a buffer: all if it is split, or else one that
// gets or gives the whole.
func peers(l *call.Layout, split, rooted bool) (first, end int) {
	switch {
	case split:
		return 0, l.Ranks
	case rooted:
		return l.Root, l.Root + 1
	default:
		return l.Rank, l.Rank + 1
	}
}

// Send stages a message.
func Send(ctx context.Context, m *gpu.Message) error {
	t := &transfer{out: []piece{{ptr: m.Buffer.Ptr, bytes: m.Buffer.Len}}, pieces: 1, longest: m.Buffer.Len}
	return m.GPU.WithStaging(func(s *gpu.Staging) error {
		return t.run(s, func(out, _ chunk) error { return m.SendControl(ctx, out.data) })
	})
}

// Receive receives what Send stages.
func Receive(ctx context.Context, m *gpu.Message) error {
	t := &transfer{in: []piece{{ptr: m.Buffer.Ptr, bytes: m.Buffer.Len}}, pieces: 1, longest: m.Buffer.Len}
	return m.GPU.WithStaging(func(s *gpu.Staging) error {
		return t.run(s, func(_, in chunk) error { return m.RecvControl(ctx, in.data) })
	})
}
