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

// A step is one call. SendRecv round a ring stands for call.Send.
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

// collectives is a workload of the engine's own verbs.
type collectives struct {
	*rank
	round    round
	c        *engine.Comm
	dst, src []int32
}

func newCollectives(r *rank, p round, c *engine.Comm) workload {
	const length = maxBuffer + 64 // room for a count that is off by one
	w := &collectives{rank: r, round: p, c: c}
	var memory []int32
	if p.random.IntN(2) == 0 {
		memory = make([]int32, 2*length)
	} else {
		var err error
		memory, err = engine.Alloc[int32](r.world, 2*length)
		require.NoError(r, err)
		r.Cleanup(func() { require.NoError(r, engine.Free(r.world, memory)) })
	}
	w.dst, w.src = memory[:length], memory[length:]
	return w
}

func (w *collectives) take(ctx context.Context, number int) error {
	s := randomStep(w.round.random, number, w.size)
	if w.round.isMismatchAt(number) {
		s = w.disagree(s)
	}
	err := w.run(ctx, s)
	if err != nil && w.round.blow == cancel {
		return w.c.Barrier(ctx) // a message may have ended alone
	}
	return err
}

func (w *collectives) abort() { w.c.Abort(nil) }

func (w *collectives) resume(c *engine.Comm) {
	w.c = c
	require.NoError(w, w.run(w.ctx, step{verb: call.AllReduce, count: 50_000}))
}

// disagree makes s a collective that the victim gets wrong.
func (w *collectives) disagree(s step) step {
	if s.verb == call.Send {
		s.verb = call.AllReduce
	}
	switch way := w.round.random.IntN(3); {
	case w.me != w.round.victim:
	case s.verb == call.Barrier:
		s.verb = call.Reduce
	case way == 0:
		s.verb = call.Barrier
	case way == 1 && s.verb.Rooted():
		s.root = (s.root + 1) % w.size
	default:
		s.count++
	}
	return s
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

// run makes the call, and checks its result if it succeeds.
func (w *collectives) run(ctx context.Context, s step) error {
	me, size := w.c.Rank(), w.c.Size()
	dstLen, srcLen := s.lengths(size)
	dst, src := w.dst[:dstLen], w.src[:srcLen]
	rampOf(s.number, me).fill(src)
	if s.verb == call.Broadcast {
		copy(dst, src)
	}
	err := w.call(ctx, s, dst, src)
	clear(src) // a peer that still reads it gets a wrong result
	if err == nil && (me == s.root || s.verb != call.Reduce && s.verb != call.Gather) {
		for block := 0; block*s.count < len(dst); block++ {
			w.holds(dst[block*s.count:][:s.count], s.output(me, size, block), s)
		}
	}
	clear(dst)
	return err
}

// output is one block, of count elements, of a rank's dst.
func (s step) output(rank, size, block int) ramp {
	switch s.verb {
	case call.Broadcast:
		return rampOf(s.number, s.root)
	case call.Send:
		return rampOf(s.number, (rank+size-1)%size)
	case call.Gather, call.AllGather:
		return rampOf(s.number, block)
	case call.Scatter:
		return rampOf(s.number, s.root).from(rank * s.count)
	case call.AllToAll:
		return rampOf(s.number, block).from(rank * s.count)
	case call.ReduceScatter:
		return sumOfRamps(s.number, size).from(rank * s.count)
	default:
		return sumOfRamps(s.number, size)
	}
}

func (w *collectives) call(ctx context.Context, s step, dst, src []int32) (err error) {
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

func (w *collectives) neighbour(side int) int {
	return (w.c.Rank() + w.c.Size() + side) % w.c.Size()
}

func (s step) String() string {
	return fmt.Sprintf("step %d, %v of %d with root %d", s.number, s.verb, s.count, s.root)
}
