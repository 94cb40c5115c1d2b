package conformance

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
)

// misuse spoils the arguments of a good call, whose root is the rank that makes
// the mistake and whose blocks have goodCount elements.
type misuse struct {
	name  string
	verb  call.Verb
	typ   *numberType // nil for uint8
	spoil func(a *Arguments)
	// words must appear in the error: what was passed, and what is allowed.
	words []string
}

const goodCount = 37

func misuses(n int) []misuse {
	text := strconv.Itoa
	setRoot := func(root int) func(*Arguments) { return func(a *Arguments) { a.Root = root } }
	setOp := func(op engine.Op) func(*Arguments) { return func(a *Arguments) { a.Op = op } }
	shortDst := func(a *Arguments) { a.Dst = a.Dst[1:] }
	longDst := func(a *Arguments) { a.Dst = a.Dst[:len(a.Dst)+1] }
	shortSrc := func(a *Arguments) { a.Src = a.Src[1:] }
	one, all := text(goodCount), text(n*goodCount)
	offsets := func(first int) []int {
		o := make([]int, n)
		for i := range o {
			o[i] = i * goodCount
		}
		o[0] = first
		return o
	}

	list := []misuse{
		{"a negative root", call.Broadcast, nil, setRoot(-3), []string{"-3", text(n - 1)}},
		{"a root one too large", call.Reduce, nil, setRoot(n), []string{"root", text(n), text(n - 1)}},
		{"a huge root", call.ScatterV, nil, setRoot(math.MaxInt), []string{text(math.MaxInt), text(n - 1)}},
		{"no operator", call.AllReduce, nil, setOp(0), []string{"Op(0)", "Sum"}},
		{"an unknown operator", call.ReduceScatterV, nil, setOp(200), []string{"Op(200)", "Sum"}},
		{"Min of complex numbers", call.AllReduce, complex64Type, setOp(engine.Min), []string{"Min", "complex64", "Sum"}},
		{"Or of floats", call.Scan, float32Type, setOp(engine.Or), []string{"Or", "float32", "Max"}},
		{"Xor of floats", call.Reduce, float32Type, setOp(engine.Xor), []string{"Xor", "float32", "Max"}},
		{"And of 16-bit floats", call.ReduceScatter, bfloat16Type, setOp(engine.And), []string{"And", "bfloat16", "Max"}},

		{"a short dst", call.AllReduce, nil, shortDst, []string{text(goodCount - 1), one}},
		{"a short dst", call.Scan, nil, shortDst, []string{text(goodCount - 1), one}},
		{"a long dst", call.ExScan, nil, longDst, []string{text(goodCount + 1), one}},
		{"a long dst", call.AllReduce, nil, longDst, []string{text(goodCount + 1), one}},
		{"a nil dst at the root", call.Reduce, nil, func(a *Arguments) { a.Dst = nil }, []string{"dst", one}},
		{"a short dst", call.Gather, nil, shortDst, []string{text(n*goodCount - 1), all}},
		{"a long dst", call.AllGather, nil, longDst, []string{text(n*goodCount + 1), all}},
		{"a short src", call.Scatter, nil, shortSrc, []string{text(n*goodCount - 1), all}},
		{"a short src", call.ReduceScatter, nil, shortSrc, []string{text(n*goodCount - 1), all}},
		{"a short dst", call.AllToAll, nil, shortDst, []string{text(n*goodCount - 1), all}},

		{"a short dst", call.AllGatherV, nil, shortDst, []string{text(n*goodCount - 1)}},
		{"a short src", call.AllGatherV, nil, shortSrc, []string{text(goodCount - 1), one}},
		{"a short dst", call.ScatterV, nil, shortDst, []string{text(goodCount - 1), one}},
		{"a short src", call.ReduceScatterV, nil, shortSrc, []string{text(n*goodCount - 1)}},
		{"a short dst", call.ReduceScatterV, nil, shortDst, []string{text(goodCount - 1), one}},
		{"no counts", call.GatherV, nil, func(a *Arguments) { a.Recv.Counts = nil }, []string{"0", text(n)}},
		{"a count too many", call.AllToAllV, nil, func(a *Arguments) { a.Send.Counts = append(a.Send.Counts, 0) }, []string{text(n + 1), text(n)}},
		{"an offset too many", call.AllGatherV, nil, func(a *Arguments) { a.Recv.Offsets = append(offsets(0), 0) }, []string{text(n + 1), text(n)}},
		{"a negative count", call.AllToAllV, nil, func(a *Arguments) { a.Recv.Counts[0] = -5 }, []string{"-5"}},
		{"a negative offset", call.ScatterV, nil, func(a *Arguments) { a.Send.Offsets = offsets(-9) }, []string{"-9"}},
		{"an offset that overflows", call.GatherV, float64Type, func(a *Arguments) { a.Recv.Offsets = offsets(math.MaxInt - 1) }, []string{text(math.MaxInt - 1), all}},
		{"an offset whose bytes overflow", call.AllToAllV, float64Type, func(a *Arguments) { a.Send.Offsets = offsets(math.MaxInt/4 + 1) }, []string{text(math.MaxInt/4 + 1), all}},
		{"counts that overflow", call.ReduceScatterV, nil, func(a *Arguments) { a.Send.Counts = slices.Repeat([]int{math.MaxInt}, n) }, []string{text(math.MaxInt)}},
	}
	if n > 1 {
		list = append(list,
			misuse{"blocks that overlap", call.AllGatherV, nil, func(a *Arguments) { a.Recv.Offsets = offsets(1) }, []string{"overlap"}},
			misuse{"blocks that overlap", call.AllToAllV, nil, func(a *Arguments) { a.Recv.Offsets = offsets(goodCount) }, []string{"overlap"}},
			misuse{"lengths that the ranks do not divide", call.AllToAll, nil, func(a *Arguments) { shortDst(a); shortSrc(a) }, []string{text(n*goodCount - 1), text(n)}})
	}
	return list
}

// badArguments has one rank make each mistake, which must fail the communicator
// on all, and name that rank.
func badArguments(ctx context.Context, c *engine.Comm, seed uint64) error {
	choose, n := chooser(seed), c.Size()
	for _, m := range misuses(n) {
		k := Case{verb: m.verb, typ: m.typ, op: engine.Sum, root: choose(n), style: styledByRank, seed: uint64(choose(1000))}
		if k.typ == nil {
			k.typ = uint8Type
		}
		if err := onDup(ctx, c, func(dup *engine.Comm) error {
			t := newTrial(dup, k.sized(n, func() int { return goodCount }), false)
			if c.Rank() != k.root {
				return expectFailure(ctx, t, engine.ErrInvalid, c.WorldRank(k.root))
			}
			m.spoil(&t.args)
			return expectError(t.call(ctx), engine.ErrInvalid, m.words...)
		}); err != nil {
			return fmt.Errorf("%v with %s on rank %d: %w", m.verb, m.name, k.root, err)
		}
	}

	return errors.Join(
		onDup(ctx, c, func(dup *engine.Comm) error {
			_, err := dup.Split(ctx, -7, 0)
			return expectError(err, engine.ErrInvalid, "-7", "NoColor")
		}),
		onDup(ctx, c, func(dup *engine.Comm) error {
			_, err := dup.Dup(ctx, engine.WithTransport("pigeon"))
			return expectError(err, engine.ErrInvalid, "pigeon", "tcp")
		}),
		expectError(engine.AllReduce(ctx, nil, []int{1}, []int{1}, engine.Sum), engine.ErrInvalid, "nil"),
		expectError(engine.IBroadcast(ctx, nil, []int{1}, 0).Wait(), engine.ErrInvalid, "nil"))
}

// expectFailure makes a good call beside another rank's bad one. It may succeed,
// if its output is right, but then the next must fail.
func expectFailure(ctx context.Context, t *trial, sentinel error, culprit int) error {
	err := t.call(ctx)
	if err == nil {
		if err := t.verify(); err != nil {
			return err
		}
		err = t.c.Barrier(ctx)
	}
	if err := errors.Join(expectError(err, sentinel), expectError(t.c.Err(), sentinel)); err != nil {
		return err
	}
	if opErr, _ := errors.AsType[*engine.OpError](err); !slices.Contains(opErr.Ranks, culprit) {
		return fmt.Errorf("%s blames the ranks %v, want %d", describe(err), opErr.Ranks, culprit)
	}
	return nil
}

// badMessageArguments makes mistakes that only concern the caller, and so must
// leave the communicator working.
func badMessageArguments(ctx context.Context, c *engine.Comm, _ uint64) error {
	n, buf := c.Size(), []int32{0}
	size, last := strconv.Itoa(n), strconv.Itoa(n-1)
	failure := func(_ engine.Status, err error) error { return err }
	return errors.Join(
		expectError(engine.Send(ctx, c, buf, n, 0), engine.ErrInvalid, size, last),
		expectError(engine.Send(ctx, c, buf, engine.AnySource, 0), engine.ErrInvalid, last),
		expectError(engine.Send(ctx, c, buf, 0, engine.AnyTag), engine.ErrInvalid, "tag"),
		expectError(engine.ISend(ctx, c, buf, 0, -8).Wait(), engine.ErrInvalid, "tag", "-8"),
		expectError(failure(engine.Recv(ctx, c, buf, -8, 0)), engine.ErrInvalid, "-8", last),
		expectError(engine.IRecv(ctx, c, buf, 0, -8, nil).Wait(), engine.ErrInvalid, "tag", "-8"),
		expectError(failure(c.Probe(ctx, n, 0)), engine.ErrInvalid, size, last),
		expectError(failure(engine.SendRecv(ctx, c, buf, []int32{1}, 0, 0, n, 0)), engine.ErrInvalid, size, last),
		expectError(failure(engine.SendRecv(ctx, c, buf, []int32{1}, n, 0, 0, 0)), engine.ErrInvalid, size, last),
		c.Barrier(ctx),
		// Neither half of a refused SendRecv may linger.
		selfMessages(ctx, c, 0))
}

// disagreeingBlocks has rank 0 send nothing where the last rank expects 4 KiB.
func disagreeingBlocks(ctx context.Context, c *engine.Comm, seed uint64) error {
	n := c.Size()
	if n == 1 {
		return nil // it takes two to disagree
	}
	return onDup(ctx, c, func(dup *engine.Comm) error {
		k := Case{verb: call.AllToAllV, typ: uint8Type, seed: seed}.sized(n, func() int { return goodCount })
		k.counts[n-1] = 0
		if c.Rank() != n-1 {
			t := newTrial(dup, k, false)
			if err := t.call(ctx); err != nil {
				return expectError(err, engine.ErrMismatch)
			}
			return errors.Join(t.verify(), expectError(dup.Barrier(ctx), engine.ErrMismatch))
		}
		k.counts[n-1] = 4096
		return expectError(newTrial(dup, k, false).call(ctx), engine.ErrMismatch, " 0 ", "4096")
	})
}

// disagreeingScans has the first rank, which only sends, or the last call ExScan beside the others' Scan.
func disagreeingScans(ctx context.Context, c *engine.Comm, seed uint64) error {
	if c.Size() == 1 {
		return nil
	}
	for _, odd := range []int{0, c.Size() - 1} {
		k := Case{verb: call.Scan, typ: uint8Type, op: engine.Sum, count: goodCount, seed: seed}
		if c.Rank() == odd {
			k.verb = call.ExScan
		}
		if err := onDup(ctx, c, func(dup *engine.Comm) error {
			return expectFailure(ctx, newTrial(dup, k, false), engine.ErrMismatch, c.WorldRank(odd))
		}); err != nil {
			return fmt.Errorf("with ExScan on rank %d: %w", odd, err)
		}
	}
	return nil
}
