//go:build linux

package faulttest

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/testing/conformance"
)

// A step is one call of a workload. SendRecv round a ring stands for call.Send.
type step struct {
	number      int
	verb        call.Verb
	count, root int
	blocking    bool
}

var verbs = []call.Verb{
	call.Barrier, call.Broadcast, call.Reduce, call.AllReduce, call.ReduceScatter,
	call.Gather, call.AllGather, call.Scatter, call.AllToAll, call.Send,
}

// maxBuffer is several frames, in elements.
const maxBuffer = 300_000

func randomStep(random *rand.Rand, number, size int) step {
	s := step{number: number, verb: verbs[random.IntN(len(verbs))], root: random.IntN(size), blocking: random.IntN(3) > 0}
	s.count = random.IntN(maxBuffer>>random.IntN(16)) / size
	if s.verb == call.Broadcast || s.verb == call.AllReduce || s.verb == call.Send {
		s.count *= size
	}
	return s
}

// input is element i of a rank's src. No two steps or ranks have the same.
func (s step) input(rank, i int) int32 { return int32(s.number*7919 + (rank+1)*(rank+i+1)*31) }

// A workload makes steps on a communicator, and checks each that succeeds.
type workload struct {
	*rank
	c        *engine.Comm
	dst, src []int32
}

// newWorkload uses the library's own memory if shared is set.
func newWorkload(r *rank, c *engine.Comm, shared bool) *workload {
	const length = maxBuffer + 64 // room for a count that is off by one
	memory := make([]int32, 2*length)
	if shared {
		var err error
		memory, err = engine.Alloc[int32](r.world, 2*length)
		require.NoError(r, err)
		r.Cleanup(func() { require.NoError(r, engine.Free(r.world, memory)) })
	}
	return &workload{rank: r, c: c, dst: memory[:length], src: memory[length:]}
}

// lengths returns those of a step's dst and src.
func (s step) lengths(size int) (dst, src int) {
	switch s.verb {
	case call.Barrier:
		return 0, 0
	case call.Gather, call.AllGather:
		return size * s.count, s.count
	case call.Scatter, call.ReduceScatter:
		return s.count, size * s.count
	case call.AllToAll:
		return size * s.count, size * s.count
	default:
		return s.count, s.count
	}
}

func (w *workload) take(ctx context.Context, s step) error {
	me, size := w.c.Rank(), w.c.Size()
	dstLen, srcLen := s.lengths(size)
	dst, src := w.dst[:dstLen], w.src[:srcLen]
	for i := range src {
		src[i] = s.input(me, i)
	}
	if s.verb == call.Broadcast {
		copy(dst, src)
	}
	err := w.call(ctx, s, dst, src)
	clear(src) // a peer that still reads it gets a wrong result
	if err == nil && (me == s.root || s.verb != call.Reduce && s.verb != call.Gather) {
		for i, got := range dst {
			if want := s.output(me, size, i); got != want {
				require.FailNow(w, "a wrong result was reported as success", "%v: element %d is %d, not %d", s, i, got, want)
			}
		}
	}
	clear(dst)
	return err
}

// output is element i of a rank's dst.
func (s step) output(rank, size, i int) (sum int32) {
	switch s.verb {
	case call.Broadcast:
		return s.input(s.root, i)
	case call.Send:
		return s.input((rank+size-1)%size, i)
	case call.Gather, call.AllGather:
		return s.input(i/s.count, i%s.count)
	case call.Scatter:
		return s.input(s.root, rank*s.count+i)
	case call.AllToAll:
		return s.input(i/s.count, rank*s.count+i%s.count)
	case call.ReduceScatter:
		i += rank * s.count
	}
	for from := range size {
		sum += s.input(from, i)
	}
	return sum
}

func (w *workload) call(ctx context.Context, s step, dst, src []int32) (err error) {
	a := &conformance.Arguments{Verb: s.verb, Dst: elem.Bytes(dst), Src: elem.Bytes(src), Op: engine.Sum, Root: s.root}
	switch {
	case s.verb == call.Send && s.blocking:
		_, err = engine.SendRecv(ctx, w.c, dst, src, w.neighbour(-1), s.number, w.neighbour(1), s.number)
		return err
	case s.verb == call.Send:
		return async.WaitAll(engine.IRecv(ctx, w.c, dst, engine.AnySource, s.number, nil), engine.ISend(ctx, w.c, src, w.neighbour(1), s.number))
	case s.blocking:
		return conformance.Call[int32](ctx, w.c, a)
	default:
		return conformance.Start[int32](ctx, w.c, a).Wait()
	}
}

func (w *workload) neighbour(side int) int { return (w.c.Rank() + w.c.Size() + side) % w.c.Size() }

func (s step) String() string {
	return fmt.Sprintf("step %d, %v of %d with root %d", s.number, s.verb, s.count, s.root)
}
