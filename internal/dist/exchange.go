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
	Panel int // rows or columns in a panel of Gemm
}

// or returns l, or if that is zero the default for s. A device needs larger pieces to hide
// the cost of a call.
func (l Limits) or(s device.Space) Limits {
	switch {
	case l != Limits{}:
		return l
	case s == device.Host:
		return Limits{Round: 1 << 20, Panel: 256}
	}
	return Limits{Round: 64 << 20, Panel: 1024}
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

// move takes window w from src to dst, and converts it if their types differ. A sum is added to beta times dst.
func (x *exchanger) move(ctx context.Context, s device.Space, routes []route, dst, src part, w window, beta float64) error {
	if w.rows.lo == w.rows.hi || w.cols.lo == w.cols.hi {
		return nil
	}
	limit := max(1, x.Round/dst.Type.Size()) * max(1, x.size/ranksPerRound)
	for i := range routes {
		st := stage{exchanger: x, space: s, route: &routes[i], to: dst, from: src, beta: beta}
		if i > 0 {
			st.from = dst
		}
		tileRows, tileCols := st.tile(w.cols.hi-w.cols.lo, limit)
		for row := w.rows.lo; row < w.rows.hi; row += tileRows {
			for col := w.cols.lo; col < w.cols.hi; col += tileCols {
				tile := window{interval{row, min(row+tileRows, w.rows.hi)}, interval{col, min(col+tileCols, w.cols.hi)}}
				if err := st.round(ctx, tile); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// stage is a route with the memory at its two ends.
type stage struct {
	*exchanger
	*route
	to, from part
	space    device.Space
	beta     float64
}

// round moves one tile, with one collective at most.
func (st *stage) round(ctx context.Context, tile window) (err error) {
	if st.local {
		return st.unpack(tile, device.Memory{}, call.Blocks{})
	}
	spec := call.Spec{Verb: st.verb, Type: st.to.Type, Root: st.root}
	send, distinct, outLen := st.arrange(st.sends, tile, true)
	recv, _, inLen := st.arrange(st.receives, tile, false)

	size := spec.Type.Size()
	buffer, err := device.Alloc(st.space, (outLen+inLen)*size)
	if err != nil {
		return err
	}
	defer device.Free(st.space, buffer, &err)
	out, in := buffer.Slice(0, outLen*size), buffer.Slice(outLen*size, inLen*size)
	for _, b := range distinct {
		from := st.from.pick(b.share, tile)
		if err := st.space.Copy(packedAt(out, spec.Type, send.Offsets[b.peer], from), from); err != nil {
			return err
		}
	}

	st.sent += int64(out.Len)
	st.received += int64(in.Len - recv.Counts[st.rank]*size)
	switch {
	case st.verb == call.AllToAllV:
		spec.Send, spec.Recv, spec.Sparse = send, recv, true
		err = st.step(ctx, st.space, spec, in, out)
	case st.verb == call.AllGatherV:
		spec.Recv = recv
		err = st.step(ctx, st.space, spec, in, out)
	case st.rank == st.root:
		err = st.step(ctx, st.space, spec, out, device.Memory{})
	default:
		err = st.step(ctx, st.space, spec, in, device.Memory{})
	}
	if err != nil {
		return err
	}
	return st.unpack(tile, in, recv)
}

// arrange lays the blocks of a tile end to end, and returns those that got room.
// With reuse, equal blocks get the same room.
func (st *stage) arrange(blocks []block, tile window, reuse bool) (at call.Blocks, placed []block, total int) {
	at = call.Blocks{Counts: make([]int, st.size), Offsets: make([]int, st.size)}
	offsets := make(map[share]int)
	for _, b := range blocks {
		rows, cols := b.within(tile)
		count := rows.Count * cols.Count
		// Only an allgather insists on delivering this rank's block to itself.
		if count == 0 || b.peer == st.rank && st.verb != call.AllGatherV {
			continue
		}
		offset, seen := offsets[b.share]
		if !seen || !reuse {
			offset, offsets[b.share] = total, total
			placed, total = append(placed, b), total+count
		}
		at.Counts[b.peer], at.Offsets[b.peer] = count, offset
	}
	return at, placed, total
}

// unpack puts a tile's blocks in their places, adding a sum's terms in rank order.
func (st *stage) unpack(tile window, in device.Memory, at call.Blocks) error {
	begun := make(map[share]bool)
	for _, b := range st.receives {
		to := st.to.pick(b.share, tile)
		var from device.View
		if b.peer == st.rank {
			from = st.from.pick(b.share, tile)
		} else {
			from = packedAt(in, to.Type, at.Offsets[b.peer], to)
		}
		if to.Empty() || to.Is(from) { // as this rank's own block is in a second stage
			continue
		}
		var err error
		switch {
		case begun[b.share]:
			err = st.space.Apply(device.Formula{Op: device.AddScaled, Alpha: 1}, to, from, to)
		case st.sum && st.beta != 0:
			err = st.space.Apply(device.Formula{Op: device.AddScaled, Alpha: st.beta}, to, from, to)
		default:
			err = st.space.Copy(to, from)
		}
		begun[b.share] = st.sum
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
