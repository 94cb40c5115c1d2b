package conformance

import (
	"context"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
)

var reducingVerbs = []call.Verb{call.AllReduce, call.Reduce, call.Scan, call.ExScan, call.ReduceScatter, call.ReduceScatterV}

// verbs crosses every verb with every placement and the awkward counts.
func (s Suite) verbs(ctx context.Context, c *engine.Comm, seed uint64) error {
	choose, n := chooser(seed), c.Size()
	var cases []Case
	for verb := range call.Send {
		for where := range placedByRank {
			for i, count := range awkwardCounts(n) {
				k := drawVerb(choose, verb, n)
				k.placement, k.style = where, style((i+int(where))%2)
				cases = append(cases, k.sized(n, func() int {
					if k.uneven() && count > 0 {
						return oneOf(choose, awkwardCounts(n)...)
					}
					return count
				}))
			}
		}
	}
	// A blocking call like an earlier one skips its checks, and must still ignore what only the root needs.
	for verb := range call.GatherV {
		for _, where := range []placement{apart, inPlace} {
			k := drawVerb(choose, verb, n)
			k.placement, k.style, k.sparing, k.count = where, blocking, false, oneOf(choose, 3, 5000)
			cases = append(cases, k, k)
		}
	}
	// 73 elements, as evenly as they go: 18, 19, 18 and 18 on four ranks.
	spread := drawVerb(choose, call.ReduceScatterV, n).sized(n, func() int { return 73 / n })
	spread.counts[1%n] += 73 % n
	return s.Try(ctx, c, append(cases, spread)...)
}

// operators reduces every type with every operator that it allows.
func (s Suite) operators(ctx context.Context, c *engine.Comm, seed uint64) error {
	choose, n := chooser(seed), c.Size()
	var cases []Case
	for _, typ := range numberTypes {
		for _, op := range typ.operators() {
			k := drawVerb(choose, oneOf(choose, reducingVerbs...), n)
			k.typ, k.op = typ, op
			cases = append(cases, k.sized(n, func() int { return 33 + choose(40) }))
		}
	}
	return s.Try(ctx, c, cases...)
}

// scans has the cases in which a rank's result differs from what it passes on, by rounding or
// dividing, at lengths for one frame and for several.
func (s Suite) scans(ctx context.Context, c *engine.Comm, seed uint64) error {
	choose := chooser(seed)
	var cases []Case
	for _, verb := range []call.Verb{call.Scan, call.ExScan} {
		for _, typ := range []*numberType{bfloat16Type, uint8Type, float32Type} {
			for _, count := range []int{73, 70_001} {
				k := drawVerb(choose, verb, c.Size())
				k.typ, k.op, k.count = typ, engine.Avg, count
				cases = append(cases, k)
			}
		}
	}
	return s.Try(ctx, c, cases...)
}

// sizes straddles the usual sizes of a chunk, and gives each verb several chunks.
func (s Suite) sizes(ctx context.Context, c *engine.Comm, seed uint64) error {
	choose, n := chooser(seed), c.Size()
	var cases []Case
	for _, bytes := range []int{32 << 10, 64 << 10, 128 << 10, 256 << 10, 316 << 10} {
		for beyond := -1; beyond <= 1; beyond++ {
			k := drawVerb(choose, call.AllReduce, n)
			k.count = bytes/k.typ.size + beyond
			cases = append(cases, k)
		}
	}
	for verb := call.Broadcast; verb < call.Send; verb++ {
		k, bytes := drawVerb(choose, verb, n), 3<<20
		if verb != call.AllReduce {
			bytes = max(1<<20/n, 256<<10)
		}
		cases = append(cases, k.sized(n, func() int {
			if k.uneven() {
				return oneOf(choose, 0, 73, bytes/k.typ.size+choose(100))
			}
			return bytes/k.typ.size + 1
		}))
	}
	return s.Try(ctx, c, cases...)
}

// inFlight keeps many requests going on communicators that share their ranks.
func (s Suite) inFlight(ctx context.Context, c *engine.Comm, seed uint64) error {
	half, err := c.Split(ctx, c.Rank()%2, -c.Rank())
	if err != nil {
		return err
	}
	defer half.Close()
	return onDup(ctx, c, func(dup *engine.Comm) error {
		comms := []*engine.Comm{c, dup, half}
		cases := make([][]Case, len(comms))
		for i, comm := range comms {
			choose := chooser(seed + uint64(i))
			for range 12 {
				cases[i] = append(cases[i], Draw(choose, comm.Size(), 512<<10))
			}
		}
		return s.TryAtOnce(ctx, comms, cases)
	})
}

// barrier holds back each rank in turn. The others' barrier must still be open
// after they have all met on another communicator.
func barrier(ctx context.Context, c *engine.Comm, _ uint64) error {
	return onDup(ctx, c, func(dup *engine.Comm) error {
		for late := range c.Size() {
			if c.Rank() == late {
				if err := errors.Join(c.Barrier(ctx), c.Barrier(ctx), dup.Barrier(ctx)); err != nil {
					return err
				}
				continue
			}
			request := dup.IBarrier(ctx)
			if err := c.Barrier(ctx); err != nil {
				return err
			}
			if done, err := request.Test(); done {
				return fmt.Errorf("the barrier ended with %s before rank %d had entered it", describe(err), late)
			}
			if err := errors.Join(c.Barrier(ctx), request.Wait()); err != nil {
				return err
			}
		}
		return nil
	})
}

// counterTable spells out package stats' table, which the model derives.
func counterTable(ctx context.Context, c *engine.Comm, _ uint64) error {
	const count = 5
	rank, others := int64(c.Rank()), int64(c.Size()-1)
	b := 4 * count * min(others, 1)
	type bytes struct{ sent, received int64 }
	for _, row := range []struct {
		verb        call.Verb
		root, other bytes
	}{
		{call.Barrier, bytes{}, bytes{}},
		{call.Broadcast, bytes{b, 0}, bytes{0, b}},
		{call.Gather, bytes{0, b * others}, bytes{b, 0}},
		{call.Reduce, bytes{0, b * others}, bytes{b, 0}},
		{call.Scatter, bytes{b * others, 0}, bytes{0, b}},
		{call.AllReduce, bytes{b, b * others}, bytes{b, b * others}},
		{call.Scan, bytes{b, 0}, bytes{b * min(others-rank, 1), b * rank}},
		{call.ExScan, bytes{b, 0}, bytes{b * min(others-rank, 1), b * rank}},
		{call.AllGather, bytes{b, b * others}, bytes{b, b * others}},
		{call.ReduceScatter, bytes{b * others, b * others}, bytes{b * others, b * others}},
		{call.AllToAll, bytes{b * others, b * others}, bytes{b * others, b * others}},
	} {
		want := row.other
		if c.Rank() == 0 {
			want = row.root
		}
		t, before := newTrial(c, Case{verb: row.verb, typ: float32Type, op: engine.Sum, count: count}, false), c.Stats()
		if err := errors.Join(t.call(ctx), expectCounters(c, before.Add(counted(row.verb, want.sent, want.received)))); err != nil {
			return t.blame(err)
		}
	}

	before := c.Stats()
	dup, err := c.Dup(ctx)
	if err != nil {
		return err
	}
	defer dup.Close()
	after, fresh := c.Stats(), dup.Stats()
	return errors.Join(
		expectEqual("the payload after Dup", bytes{after.BytesSent, after.BytesReceived}, bytes{before.BytesSent, before.BytesReceived}),
		expectEqual("a new communicator's payload", bytes{fresh.BytesSent, fresh.BytesReceived}, bytes{}))
}

// UnevenAllToAll exchanges so many matrices of blocks, each of 0 B, 1 B, 4 KiB or 3 MiB.
func (s Suite) UnevenAllToAll(ctx context.Context, c *engine.Comm, seed uint64, matrices int) error {
	choose := chooser(seed)
	for range matrices {
		k := drawVerb(choose, call.AllToAllV, c.Size())
		k.typ = uint8Type
		if err := s.Try(ctx, c, k.sized(c.Size(), func() int { return oneOf(choose, 0, 1, 4<<10, 3<<20) })); err != nil {
			return err
		}
	}
	return nil
}

// Huge sums more than 2³¹ bytes in place, which takes 2 GiB on each rank.
func Huge(ctx context.Context, c *engine.Comm, seed uint64) error {
	count := int64(1)<<31 + 100
	m := model{Case: Case{verb: call.AllReduce, typ: uint8Type, op: engine.Sum, count: 1000 * period, seed: seed}, n: c.Size()}
	buf, want := make([]byte, count), make([]byte, m.count)
	repeat(buf, m.input(c.Rank(), len(buf)), 0)
	m.writeOutput(want, c.Rank())

	before := c.Stats()
	if err := engine.AllReduce(ctx, c, buf, buf, engine.Sum); err != nil {
		return err
	}
	for start := 0; start < len(buf); start += len(want) {
		if i := firstDifference(buf[start:min(start+len(want), len(buf))], want); i >= 0 {
			return expectEqual(fmt.Sprint("element ", start+i), buf[start+i], want[i])
		}
	}
	m.count = len(buf)
	return expectCounters(c, before.Add(m.counters(c.Rank())))
}
