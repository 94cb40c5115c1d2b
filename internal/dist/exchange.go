package dist

import (
	"context"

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

// part is local memory that holds a share, from some window's corner on.
type part struct {
	device.View
	// Element (0, 0) is the first row and column of origin.
	origin share
}

// pick returns the elements of p that are in s and w. p must have all of them.
func (p part) pick(s share, w window) device.View {
	rows, cols := s.within(w)
	if rows.Count == 0 || cols.Count == 0 {
		return device.Packed(device.Memory{}, p.Type, rows.Count, cols.Count)
	}
	local := func(global device.Range, held cycle) device.Range {
		return device.Range{First: (global.First - held.first) / held.stride, Step: global.Step / held.stride, Count: global.Count}
	}
	return p.Select(local(rows, p.origin.rows), local(cols, p.origin.cols))
}

// exchanger moves parts along routes, for one rank in one call.
type exchanger struct {
	rank, size int
	step       Step
	Limits

	sent, received int64 // a block sent to several peers counts once, as in a broadcast
}

// A transfer takes a window from one part to another, and converts it if their types differ.
type transfer struct {
	routes   []route
	to, from part
	window   window
	beta     float64 // a sum is added to beta times what is there
}

// stage is one route of a transfer, with the memory at its two ends.
type stage struct {
	*route
	to, from part
	beta     float64
}

func (t *transfer) stage(i int) *stage {
	st := &stage{&t.routes[i], t.to, t.from, t.beta}
	if i > 0 {
		st.from = t.to
	}
	return st
}

// tile is the part of a stage's window that moves in one round.
type tile struct {
	*stage
	window window
}

// tiles cuts w so that no rank packs or receives more than so many bytes of a tile.
func (st *stage) tiles(w window, bytes int) (tiles []tile) {
	if w.rows.lo == w.rows.hi || w.cols.lo == w.cols.hi {
		return nil
	}
	rows, cols := st.tileShape(w.cols.hi-w.cols.lo, max(1, bytes/st.to.Type.Size()))
	for i := w.rows.lo; i < w.rows.hi; i += rows {
		for j := w.cols.lo; j < w.cols.hi; j += cols {
			tiles = append(tiles, tile{st, window{interval{i, min(i+rows, w.rows.hi)}, interval{j, min(j+cols, w.cols.hi)}}})
		}
	}
	return tiles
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
	if first.local {
		return x.unpack(s, first, device.Memory{}, call.Blocks{})
	}
	send, recv := newPacking(x.size), newPacking(x.size)
	distinct := make([][]block, len(tiles))
	for i, t := range tiles {
		distinct[i] = send.add(t, t.sends, x.rank, true)
		recv.add(t, t.receives, x.rank, false)
	}

	typ := first.to.Type
	buffer, err := device.Alloc(s, (send.total+recv.total)*typ.Size())
	if err != nil {
		return err
	}
	defer device.Free(s, buffer, &err)
	out, in := buffer.Slice(0, send.total*typ.Size()), buffer.Slice(send.total*typ.Size(), recv.total*typ.Size())
	for i, t := range tiles {
		for _, b := range distinct[i] {
			from := t.from.pick(b.share, t.window)
			if err := s.Copy(packedAt(out, typ, send.Offsets[b.peer], from), from); err != nil {
				return err
			}
		}
	}

	x.sent += int64(out.Len)
	x.received += int64(in.Len - recv.Counts[x.rank]*typ.Size())
	spec := call.Spec{Verb: first.verb, Type: typ, Root: first.root}
	switch {
	case first.verb == call.AllToAllV:
		spec.Send, spec.Recv, spec.Sparse = send.Blocks, recv.Blocks, true
		err = x.step(ctx, s, spec, in, out)
	case first.verb == call.AllGatherV:
		spec.Recv = recv.Blocks
		err = x.step(ctx, s, spec, in, out)
	case x.rank == first.root:
		err = x.step(ctx, s, spec, out, device.Memory{})
	default:
		err = x.step(ctx, s, spec, in, device.Memory{})
	}
	for _, t := range tiles {
		if err == nil {
			err = x.unpack(s, t, in, recv.Blocks)
		}
	}
	return err
}

// packing is where the blocks of a round lie, end to end, in the buffer of one direction.
type packing struct {
	call.Blocks
	total int // elements
}

func newPacking(ranks int) packing {
	return packing{Blocks: call.Blocks{Counts: make([]int, ranks), Offsets: make([]int, ranks)}}
}

// add appends a rank's blocks of a tile, and returns those that got room. With reuse, equal
// blocks get the same room.
func (p *packing) add(t tile, blocks []block, rank int, reuse bool) (placed []block) {
	offsets := make(map[share]int)
	for _, b := range blocks {
		rows, cols := b.within(t.window)
		count := rows.Count * cols.Count
		// Only an allgather insists on delivering this rank's block to itself.
		if count == 0 || b.peer == rank && t.verb != call.AllGatherV {
			continue
		}
		offset, seen := offsets[b.share]
		if !seen || !reuse {
			offset, offsets[b.share] = p.total, p.total
			placed, p.total = append(placed, b), p.total+count
		}
		p.Counts[b.peer], p.Offsets[b.peer] = count, offset
	}
	return placed
}

// unpack puts a tile's blocks in their places, adding a sum's terms in rank order.
func (x *exchanger) unpack(s device.Space, t tile, in device.Memory, at call.Blocks) error {
	begun := make(map[share]bool)
	for _, b := range t.receives {
		to := t.to.pick(b.share, t.window)
		var from device.View
		if b.peer == x.rank {
			from = t.from.pick(b.share, t.window)
		} else {
			from = packedAt(in, to.Type, at.Offsets[b.peer], to)
		}
		if to.Empty() || to.Is(from) { // as this rank's own block is in a second stage
			continue
		}
		var err error
		switch {
		case begun[b.share]:
			err = s.Apply(device.Formula{Op: device.AddScaled, Alpha: 1}, to, from, to)
		case t.sum && t.beta != 0:
			err = s.Apply(device.Formula{Op: device.AddScaled, Alpha: t.beta}, to, from, to)
		default:
			err = s.Copy(to, from)
		}
		begun[b.share] = t.sum
		if err != nil {
			return err
		}
	}
	return nil
}

// packedAt returns a matrix of t that is shaped like v, offset elements into m.
func packedAt(m device.Memory, t elem.Type, offset int, v device.View) device.View {
	return device.Packed(m.Slice(offset*t.Size(), v.Rows*v.Cols*t.Size()), t, v.Rows, v.Cols)
}
