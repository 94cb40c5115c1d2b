package matrix

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// sizes bounds the temporaries of a call on grids.
type sizes struct {
	round int // bytes that a rank packs, and that it receives, at a time
	panel int // rows or columns in a panel of Gemm
}

// A device needs larger pieces to hide the cost of a call.
var (
	hostSizes   = sizes{round: 1 << 20, panel: 256}
	deviceSizes = sizes{round: 64 << 20, panel: 1024}
)

// ranksPerRound is how many ranks share sizes.round. Beyond that a round grows,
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
	space      device.Space
	do         step

	sent, received int64 // a block sent to several peers counts once, as in a broadcast
}

func (x *exchanger) sizes() sizes {
	if x.space == device.Host {
		return hostSizes
	}
	return deviceSizes
}

// move takes window w from src to dst. A sum is added to beta times dst.
func (x *exchanger) move(ctx context.Context, routes []route, dst, src part, w window, beta float64) error {
	if w.rows.lo == w.rows.hi || w.cols.lo == w.cols.hi {
		return nil
	}
	limit := max(1, x.sizes().round/dst.Type.Size()) * max(1, x.size/ranksPerRound)
	for i := range routes {
		l := leg{exchanger: x, route: &routes[i], to: dst, from: src, beta: beta}
		if i > 0 {
			l.from, l.inPlace = dst, true
		}
		tileRows, tileCols := l.tile(w.cols.hi-w.cols.lo, limit)
		for row := w.rows.lo; row < w.rows.hi; row += tileRows {
			for col := w.cols.lo; col < w.cols.hi; col += tileCols {
				tile := window{interval{row, min(row+tileRows, w.rows.hi)}, interval{col, min(col+tileCols, w.cols.hi)}}
				if err := l.round(ctx, tile); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// leg is a route with the memory at its two ends.
type leg struct {
	*exchanger
	*route
	to, from part
	inPlace  bool // this rank's own block is where it belongs already
	beta     float64
}

// round moves one tile, with one collective at most.
func (l *leg) round(ctx context.Context, tile window) (err error) {
	if l.local {
		return l.unpack(tile, device.Memory{}, call.Blocks{})
	}
	spec := call.Spec{Verb: l.verb, Type: l.to.Type, Root: l.root}
	send, distinct, outLen := l.arrange(l.sends, tile, true)
	recv, _, inLen := l.arrange(l.receives, tile, false)

	size := spec.Type.Size()
	buffer, err := device.Alloc(l.space, (outLen+inLen)*size)
	if err != nil {
		return err
	}
	defer device.Free(l.space, buffer, &err)
	out, in := buffer.Slice(0, outLen*size), buffer.Slice(outLen*size, inLen*size)
	for _, b := range distinct {
		from := l.from.pick(b.share, tile)
		if err := l.space.Copy(packedAt(out, spec.Type, send.Offsets[b.peer], from), from); err != nil {
			return err
		}
	}

	l.sent += int64(out.Len)
	l.received += int64(in.Len - recv.Counts[l.rank]*size)
	switch {
	case l.verb == call.AllToAllV:
		spec.Send, spec.Recv, spec.Sparse = send, recv, true
		err = l.do(ctx, l.space, spec, in, out)
	case l.verb == call.AllGatherV:
		spec.Recv = recv
		err = l.do(ctx, l.space, spec, in, out)
	case l.rank == l.root:
		err = l.do(ctx, l.space, spec, out, device.Memory{})
	default:
		err = l.do(ctx, l.space, spec, in, device.Memory{})
	}
	if err != nil {
		return err
	}
	return l.unpack(tile, in, recv)
}

// arrange lays the blocks of a tile end to end, and returns those that got room.
// With reuse, equal blocks get the same room.
func (l *leg) arrange(blocks []block, tile window, reuse bool) (at call.Blocks, placed []block, total int) {
	at = call.Blocks{Counts: make([]int, l.size), Offsets: make([]int, l.size)}
	offsets := make(map[share]int)
	for _, b := range blocks {
		rows, cols := b.within(tile)
		count := rows.Count * cols.Count
		// Only an allgather insists on delivering this rank's block to itself.
		if count == 0 || b.peer == l.rank && l.verb != call.AllGatherV {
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
func (l *leg) unpack(tile window, in device.Memory, at call.Blocks) error {
	begun := make(map[share]bool)
	for _, b := range l.receives {
		to := l.to.pick(b.share, tile)
		var from device.View
		switch {
		case to.Empty(), b.peer == l.rank && l.inPlace:
			continue
		case b.peer == l.rank:
			from = l.from.pick(b.share, tile)
		default:
			from = packedAt(in, to.Type, at.Offsets[b.peer], to)
		}
		var err error
		switch {
		case begun[b.share]:
			err = l.space.Apply(device.Formula{Op: device.AddScaled, Alpha: 1}, to, from, to)
		case l.sum && l.beta != 0:
			err = l.space.Apply(device.Formula{Op: device.AddScaled, Alpha: l.beta}, to, from, to)
		default:
			err = l.space.Copy(to, from)
		}
		begun[b.share] = l.sum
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
