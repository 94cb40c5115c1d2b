package dist

import (
	"context"
	"slices"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// Limits bounds the temporaries of a call.
type Limits struct {
	Round int // bytes that a rank packs, and that it receives, at a time
	// A panel of Gemm has Panel rows or columns, or more if no rank's share of it then
	// exceeds PanelBytes.
	Panel, PanelBytes int
}

// or returns l, or if that is zero the default for s. A device needs larger pieces to hide
// the cost of a collective, above all where processes take turns on one.
func (l Limits) or(s device.Space) Limits {
	switch {
	case l != Limits{}:
		return l
	case s == device.Host:
		return Limits{Round: 1 << 20, Panel: 256}
	}
	return Limits{Round: 256 << 20, Panel: 1024, PanelBytes: 128 << 20}
}

// ranksPerRound is how many ranks share Limits.Round. Beyond that a round grows,
// or the blocks of an all-to-all would shrink to nothing.
const ranksPerRound = 64

// exchanger moves parts along routes, for one rank in one call.
type exchanger struct {
	rank, size int
	step       Step
	Limits
	traffic
}

// traffic is a call's payload in bytes. A block sent to several peers counts once, as in a broadcast.
type traffic struct{ sent, received int64 }

// A transfer takes a window from one part to another, and converts it if their types differ.
type transfer struct {
	routes   []route
	to, from part
	window   window
	op       elem.Op // combines the terms of a route that has several
	beta     float64 // the first route's result is added to beta times what is there
}

// stage is one route of a transfer, with the memory at its two ends.
type stage struct {
	*route
	to, from part
	op       elem.Op
	beta     float64
}

func (t *transfer) stage(i int) *stage {
	if i > 0 {
		return &stage{route: &t.routes[i], to: t.to, from: t.to}
	}
	return &stage{&t.routes[i], t.to, t.from, t.op, t.beta}
}

func (x *exchanger) roundBytes() int { return x.Round * max(1, x.size/ranksPerRound) }

// move makes a transfer.
func (x *exchanger) move(ctx context.Context, s device.Space, t transfer) error {
	for i := range t.routes {
		for _, each := range t.stage(i).tiles(t.window, x.roundBytes()) {
			if err := x.round(ctx, s, each); err != nil {
				return err
			}
		}
	}
	return nil
}

// moveBoth makes two transfers of one type. If one stays within the grid's rows and the other
// within its columns, as SUMMA's do, they share their rounds.
func (x *exchanger) moveBoth(ctx context.Context, s device.Space, t, u transfer) error {
	if len(t.routes) != 1 || len(u.routes) != 1 || !t.routes[0].isOrthogonalTo(&u.routes[0]) {
		if err := x.move(ctx, s, t); err != nil {
			return err
		}
		return x.move(ctx, s, u)
	}
	longer, shorter := t.stage(0).tiles(t.window, x.roundBytes()/2), u.stage(0).tiles(u.window, x.roundBytes()/2)
	if len(longer) < len(shorter) {
		longer, shorter = shorter, longer
	}
	for i := range longer {
		tiles := []tile{longer[i]}
		if i < len(shorter) {
			tiles = append(tiles, shorter[i])
		}
		if err := x.round(ctx, s, tiles...); err != nil {
			return err
		}
	}
	return nil
}

// round moves tiles with one collective at most. Their routes have the same verb, and
// no peer in common.
func (x *exchanger) round(ctx context.Context, s device.Space, tiles ...tile) (err error) {
	first := tiles[0]
	send, recv := newPacking(x.size), newPacking(x.size)
	outgoing, incoming := make([][]parcel, len(tiles)), make([][]parcel, len(tiles))
	for i, t := range tiles {
		outgoing[i], incoming[i] = send.addSends(t), recv.addReceives(t, x.rank)
	}
	if first.local {
		return x.unpack(s, first.stage, incoming[0], device.Memory{})
	}

	typ := first.to.Type
	buffer, err := device.Alloc(s, (send.total+recv.total)*typ.Size())
	if err != nil {
		return err
	}
	defer device.Free(s, buffer, &err)
	out, in := buffer.Slice(0, send.total*typ.Size()), buffer.Slice(send.total*typ.Size(), recv.total*typ.Size())
	for i, t := range tiles {
		for _, p := range outgoing[i] {
			if err := p.assign(s, p.packedAt(out, typ, p.offset), t.from, 0); err != nil {
				return err
			}
		}
	}

	x.sent += int64(out.Len)
	x.received += int64(in.Len - recv.own*typ.Size())
	spec := call.Spec{Verb: first.verb, Type: typ, Root: first.root}
	switch {
	case first.verb == call.AllToAllV:
		spec.Send, spec.Recv, spec.Sparse = send.Blocks, recv.Blocks, true
		err = x.step.Run(ctx, s, spec, in, out)
	case first.verb == call.AllGatherV:
		spec.Recv = recv.Blocks
		err = x.step.Run(ctx, s, spec, in, out)
	case x.rank == first.root:
		err = x.step.Run(ctx, s, spec, out, device.Memory{})
	default:
		err = x.step.Run(ctx, s, spec, in, device.Memory{})
	}
	for i, t := range tiles {
		if err == nil {
			err = x.unpack(s, t.stage, incoming[i], in)
		}
	}
	return err
}

// unpack puts a tile's parcels in their places.
func (x *exchanger) unpack(s device.Space, st *stage, parcels []parcel, in device.Memory) error {
	for terms := range slices.Chunk(parcels, st.terms()) {
		p, from := terms[0], st.from
		if len(terms) > 1 {
			if err := x.fold(s, st, terms, in); err != nil {
				return err
			}
		}
		if len(terms) > 1 || p.peer != x.rank {
			from = p.packedAt(in, st.to.Type, p.offset)
		} else if st.to.Is(from.View) {
			continue // as in a second stage
		}
		if err := p.assign(s, st.to, from, st.beta); err != nil {
			return err
		}
	}
	return nil
}

// fold combines the terms of a sum, which lie end to end, into the first.
func (x *exchanger) fold(s device.Space, st *stage, terms []parcel, in device.Memory) error {
	typ, first := st.to.Type, terms[0]
	if i := slices.IndexFunc(terms, func(p parcel) bool { return p.peer == x.rank }); i >= 0 {
		if err := first.assign(s, first.packedAt(in, typ, terms[i].offset), st.from, 0); err != nil {
			return err
		}
	}
	skipped := first.offset * typ.Size()
	return s.Fold(st.op, device.Packed(in.Slice(skipped, in.Len-skipped), typ, len(terms), first.len()))
}

// allReduce sets dst, on all ranks, to the reduction of their src, which may be the same view.
func (x *exchanger) allReduce(ctx context.Context, s device.Space, op elem.Op, dst, src device.View) (err error) {
	if dst.Empty() {
		return nil
	}
	result := dst
	if !dst.Contiguous() {
		if result.Memory, err = s.Alloc(dst.PackedLen()); err != nil {
			return err
		}
		defer device.Free(s, result.Memory, &err)
		result = device.Packed(result.Memory, dst.Type, dst.Rows, dst.Cols)
	}
	if !src.Contiguous() {
		if err := s.Copy(result, src); err != nil {
			return err
		}
		src = result
	}
	x.sent += int64(src.Len)
	x.received += int64(src.Len) * int64(x.size-1)
	err = x.step.Run(ctx, s, call.Spec{Verb: call.AllReduce, Type: dst.Type, Op: op}, result.Memory, src.Memory)
	if err != nil || dst.Contiguous() {
		return err
	}
	return s.Copy(dst, result)
}
