package gputest

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
)

// deviceVerbs are the collectives that package cuda has, apart from the barrier.
var deviceVerbs = []call.Verb{
	call.Broadcast, call.Reduce, call.AllReduce, call.ReduceScatter, call.Gather, call.AllGather, call.Scatter, call.AllToAll,
	call.GatherV, call.AllGatherV, call.ScatterV, call.AllToAllV, call.ReduceScatterV,
}

// These parts make each call twice, on the device and on the host, and compare
// all of the memory around the buffers, and the counters.
var dataParts = []part{
	{"every verb", func(r *Rank) {
		everyVerb[int8](r, engine.Xor, 0, 1, 73)
		everyVerb[engine.BFloat16](r, engine.Avg, 73)
		everyVerb[float32](r, engine.Avg, 2, 1031)
		everyVerb[complex128](r, engine.Sum, 5)
	}},
	{"every operator", func(r *Rank) {
		for _, test := range []func(*Rank){
			everyOp[int8], everyOp[int16], everyOp[int32], everyOp[int64], everyOp[int],
			everyOp[uint8], everyOp[uint16], everyOp[uint32], everyOp[uint64],
			everyOp[engine.Float16], everyOp[engine.BFloat16], everyOp[float32], everyOp[float64],
			everyOp[complex64], everyOp[complex128],
		} {
			test(r)
		}
	}},
	{"several chunks", func(r *Rank) {
		for _, verb := range deviceVerbs {
			count := (2*r.chunkBytes() + 4096) / 8
			if verb > call.AllReduce {
				count = count/r.Comm.Size() + 1
			}
			compare[int64](r, trial{verb, engine.Avg, count, inPlace})
		}
		// So many that every slot of the staging memory is used again.
		compare[engine.BFloat16](r, trial{call.AllReduce, engine.Sum, 5*r.chunkBytes()/2 + 7, skewed})
		compare[int64](r, trial{call.AllGatherV, engine.Sum, 5*r.chunkBytes()/8 + 7, aligned})
	}},
}

// placement is where a trial's buffers lie.
type placement string

const (
	aligned     placement = "aligned"
	shifted     placement = "shifted alike"
	skewed      placement = "aligned differently"
	inPlace     placement = "in place"
	overlapping placement = "overlapping"
)

type trial struct {
	verb  call.Verb
	op    engine.Op
	count int // in a block; the V forms vary it
	where placement
}

func everyVerb[T engine.Number](r *Rank, op engine.Op, counts ...int) {
	for _, verb := range deviceVerbs {
		for _, count := range counts {
			for _, where := range []placement{aligned, skewed, inPlace, overlapping} {
				compare[T](r, trial{verb, op, count, where})
			}
		}
	}
}

func everyOp[T engine.Number](r *Rank) {
	for op := range elem.NumOps {
		if elem.TypeOf[T]().Allows(op) {
			compare[T](r, trial{call.AllReduce, engine.Op(op), 1500, shifted})
		}
	}
}

// shape is a rank's arguments in a trial. Lengths and offsets are in elements.
type shape struct {
	root       int
	dst, src   int
	ownDst     int // where the rank's own block is in each
	ownSrc     int
	recv, send engine.Blocks
}

func (t trial) shape(rank, n int) shape {
	s := shape{root: (t.count + len(t.where)) % n, dst: t.count, src: t.count}
	// Blocks are uneven, some are empty, and unless packed they run backwards with gaps.
	length := func(from, to int) int { return t.count * ((from + 2*to + 1) % 4) / 3 }
	blocks := func(length func(peer int) int, packed bool) (b engine.Blocks, total, own int) {
		b = engine.Blocks{Counts: make([]int, n), Offsets: make([]int, n)}
		for i := range n {
			peer := i
			if !packed {
				peer, total = n-1-i, total+1
			}
			b.Counts[peer], b.Offsets[peer] = length(peer), total
			total += length(peer)
		}
		own = b.Offsets[rank]
		if packed {
			b.Offsets = nil
		}
		return b, total, own
	}
	packed := t.where == aligned
	switch t.verb {
	case call.Gather, call.AllGather:
		s.dst, s.ownDst = n*t.count, rank*t.count
	case call.Scatter, call.ReduceScatter:
		s.src, s.ownSrc = n*t.count, rank*t.count
	case call.AllToAll:
		s.dst, s.src = n*t.count, n*t.count
	case call.GatherV, call.AllGatherV:
		s.src = length(rank, 0)
		s.recv, s.dst, s.ownDst = blocks(func(from int) int { return length(from, 0) }, packed)
	case call.ScatterV, call.ReduceScatterV:
		s.dst = length(0, rank)
		s.send, s.src, s.ownSrc = blocks(func(to int) int { return length(0, to) }, packed || t.verb == call.ReduceScatterV)
	case call.AllToAllV:
		s.recv, s.dst, _ = blocks(func(from int) int { return length(from, rank) }, packed)
		s.send, s.src, _ = blocks(func(to int) int { return length(rank, to) }, packed)
	}
	if rank != s.root && packed {
		// What only the root needs may be missing.
		switch t.verb {
		case call.Reduce, call.Gather, call.GatherV:
			s.dst, s.recv = 0, engine.Blocks{}
		case call.Scatter, call.ScatterV:
			s.src, s.send = 0, engine.Blocks{}
		}
	}
	return s
}

// offsets places the buffers in an arena.
func (t trial) offsets(s shape, rank int) (dst, src, arena int) {
	const guard = 16
	dst, src = guard, (2*guard+s.dst)&^(guard-1)+guard
	switch t.where {
	case shifted:
		dst, src = dst+1, src+1
	case skewed:
		dst, src = dst+rank%3, src+1
	case inPlace:
		dst, src = guard+s.ownSrc, guard+s.ownDst
	case overlapping:
		src = dst + 1
	}
	return dst, src, max(dst+s.dst, src+s.src) + guard
}

// arena returns the address of so many bytes. Trials reuse them, since the peers take long
// to map new memory.
func (r *Rank) arena(bytes int) uintptr {
	if r.reused.Len() < bytes {
		require.NoError(r, r.reused.Free())
		r.reused = Put(r, make([]byte, bytes))
	}
	return r.reused.Ptr()
}

func compare[T engine.Number](r *Rank, t trial) {
	c, typ := r.Comm, elem.TypeOf[T]()
	s := t.shape(c.Rank(), c.Size())
	dstAt, srcAt, length := t.offsets(s, c.Rank())
	want := make([]T, length)
	randomize(elem.Bytes(want), typ, uint64(c.Rank()), (*comm.Comm)(c).Info().Reproducible || !t.verb.Reduces())
	arena := cuda.Wrap[T](r.Device, r.arena(length*typ.Size()), length)
	require.NoError(r, cuda.Upload(arena, want, r.Stream))
	dst, src := want[dstAt:][:s.dst], want[srcAt:][:s.src]
	onDst, onSrc := arena.Slice(dstAt, dstAt+s.dst), arena.Slice(srcAt, srcAt+s.src)

	before := c.Stats()
	name := fmt.Sprintf("%+v of %v", t, typ)
	require.NoError(r, r.Outcome(onDevice(r, t, s, onDst, onSrc)), name)
	between := c.Stats()
	require.NoError(r, onHost(r, t, s, dst, src), name)
	after := c.Stats()

	got := Get(r, arena)
	if !bytes.Equal(elem.Bytes(got), elem.Bytes(want)) {
		for i := range got {
			if a, b := elem.Bytes(got[i:i+1]), elem.Bytes(want[i:i+1]); !bytes.Equal(a, b) && (!t.verb.Reduces() || !sameButForNaNs(a, b, typ)) {
				require.Failf(r, "the device and the host differ", "%s on rank %d: element %d of dst is %v (%x), not %v (%x)",
					name, c.Rank(), i-dstAt, got[i], a, want[i], b)
			}
		}
	}
	require.Equal(r, after.BytesSent-between.BytesSent, between.BytesSent-before.BytesSent, name)
	require.Equal(r, after.BytesReceived-between.BytesReceived, between.BytesReceived-before.BytesReceived, name)
}

func onDevice[T engine.Number](r *Rank, t trial, s shape, dst, src cuda.Slice[T]) error {
	ctx, c, stream := r.Ctx, r.Comm, r.Stream
	switch t.verb {
	case call.Broadcast:
		return cuda.Broadcast(ctx, c, dst, s.root, stream)
	case call.Reduce:
		return cuda.Reduce(ctx, c, dst, src, t.op, s.root, stream)
	case call.AllReduce:
		return cuda.AllReduce(ctx, c, dst, src, t.op, stream)
	case call.ReduceScatter:
		return cuda.ReduceScatter(ctx, c, dst, src, t.op, stream)
	case call.Gather:
		return cuda.Gather(ctx, c, dst, src, s.root, stream)
	case call.AllGather:
		return cuda.AllGather(ctx, c, dst, src, stream)
	case call.Scatter:
		return cuda.Scatter(ctx, c, dst, src, s.root, stream)
	case call.AllToAll:
		return cuda.AllToAll(ctx, c, dst, src, stream)
	case call.GatherV:
		return cuda.GatherV(ctx, c, dst, src, s.recv, s.root, stream)
	case call.AllGatherV:
		return cuda.AllGatherV(ctx, c, dst, src, s.recv, stream)
	case call.ScatterV:
		return cuda.ScatterV(ctx, c, dst, src, s.send, s.root, stream)
	case call.AllToAllV:
		return cuda.AllToAllV(ctx, c, dst, src, s.recv, s.send, stream)
	default:
		return cuda.ReduceScatterV(ctx, c, dst, src, s.send.Counts, t.op, stream)
	}
}

func onHost[T engine.Number](r *Rank, t trial, s shape, dst, src []T) error {
	if t.verb == call.Broadcast {
		src = nil
	}
	_, err := (*comm.Comm)(r.Comm).Run(r.Ctx, call.Spec{
		Verb: t.verb, Type: elem.TypeOf[T](), Op: elem.Op(t.op), Root: s.root,
		Dst: elem.Bytes(dst), Src: elem.Bytes(src), Send: call.Blocks(s.send), Recv: call.Blocks(s.recv),
	})
	return err
}

var awkward = []float64{
	0, math.Copysign(0, -1), math.Inf(1), math.Inf(-1), math.NaN(), 65504, -65504, 6e-8, 1e-40, 5e-324, 3e38, 1e308,
}

// randomize fills b with elements of type t. Floats are awkward in places if
// rounding may matter, and else small integers, which add exactly in any order.
func randomize(b []byte, t elem.Type, seed uint64, rounds bool) {
	random := rand.New(rand.NewPCG(seed, uint64(len(b))))
	t = gpu.Component(t)
	i := 0
	for element := range slices.Chunk(b, t.Size()) {
		x := float64(random.IntN(4) + 1)
		i++
		switch {
		case t.IsInteger():
			copy(element, elem.Bytes([]uint64{random.Uint64()}))
			continue
		case !rounds:
		case i%8 == 0:
			x = awkward[random.IntN(2)]
		case i%8 == 1:
			x = awkward[random.IntN(len(awkward))]
		default:
			x = math.Ldexp(random.NormFloat64(), random.IntN(12)-6)
		}
		switch t {
		case elem.Float16:
			elem.Slice[elem.Float16Bits](element)[0] = elem.ToFloat16(float32(x))
		case elem.BFloat16:
			elem.Slice[elem.BFloat16Bits](element)[0] = elem.ToBFloat16(float32(x))
		case elem.Float32:
			elem.Slice[float32](element)[0] = float32(x)
		default:
			elem.Slice[float64](element)[0] = x
		}
	}
}

// sameButForNaNs reports whether two elements differ only in which NaN they hold.
func sameButForNaNs(a, b []byte, t elem.Type) bool {
	t = gpu.Component(t)
	isNaN := func(x []byte) bool {
		switch t {
		case elem.Float16:
			return math.IsNaN(float64(elem.Slice[elem.Float16Bits](x)[0].Float32()))
		case elem.BFloat16:
			return math.IsNaN(float64(elem.Slice[elem.BFloat16Bits](x)[0].Float32()))
		case elem.Float32:
			return math.IsNaN(float64(elem.Slice[float32](x)[0]))
		default:
			return t == elem.Float64 && math.IsNaN(elem.Slice[float64](x)[0])
		}
	}
	for i := 0; i < len(a); i += t.Size() {
		if x, y := a[i:][:t.Size()], b[i:][:t.Size()]; !bytes.Equal(x, y) && (!isNaN(x) || !isNaN(y)) {
			return false
		}
	}
	return true
}
