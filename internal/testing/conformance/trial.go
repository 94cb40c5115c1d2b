package conformance

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/stats"
)

const guardBytes = 64

// guardPattern fills whatever memory is no input.
var guardPattern = bytes.Repeat([]byte{0xa5}, 4096)

// allocate returns bytes that are aligned for any number.
func allocate(n int) []byte { return elem.Bytes(make([]uint64, (n+7)/8))[:n] }

// trial is one rank's part in a case.
type trial struct {
	model
	c        *engine.Comm
	args     Arguments
	blocking bool

	arena        []byte // holds src and dst, between guards
	dstAt, srcAt int
	want         []byte // all of arena after the call
}

func newTrial(c *engine.Comm, k Case, rough bool) *trial {
	rank, size := c.Rank(), k.typ.size
	t := &trial{model: model{k, c.Size(), rough}, c: c}
	dst, src := t.dst(rank), t.src(rank)
	t.place(dst, src)

	t.args = Arguments{
		Verb: k.verb, Op: k.op, Root: k.root, Recv: dst.Blocks, Send: src.Blocks,
		Dst: t.arena[t.dstAt:][:dst.length*size], Src: t.arena[t.srcAt:][:src.length*size],
	}
	if t.sends(rank) {
		repeat(t.args.Src, t.input(rank, src.length), 0)
	}
	t.want = allocate(len(t.arena))
	copy(t.want, t.arena)
	t.writeOutput(t.want[t.dstAt:], rank)

	if !t.spaced() {
		t.args.Recv.Offsets, t.args.Send.Offsets = nil, nil
	}
	if k.sparing {
		t.spare()
	}
	return t
}

// place makes the rank's own choices, and lays out its arena.
func (t *trial) place(dst, src buffer) {
	rank, size := t.c.Rank(), t.typ.size
	rng := t.random(rank, choiceStream)
	t.blocking = t.style == blocking || t.style == styledByRank && rng.IntN(2) == 0
	where := t.placement
	if where == placedByRank {
		where = placement(rng.IntN(int(placedByRank)))
	}

	var distance int // from src to dst, in elements
	switch {
	case t.verb == call.Broadcast:
	case where == inPlace && t.splitsSrc() != t.splitsDst():
		distance = src.Offsets[rank] - dst.Offsets[rank]
	case where == overlapping:
		distance = rng.IntN(src.length+dst.length+1) - dst.length
	case where == apart:
		distance = src.length + guardBytes/size + rng.IntN(8)
	}
	margin := guardBytes + rng.IntN(32)*t.typ.align
	t.srcAt, t.dstAt = margin+max(0, -distance)*size, margin+max(0, distance)*size
	t.arena = allocate(max(t.srcAt+src.length*size, t.dstAt+dst.length*size) + guardBytes)
	repeat(t.arena, guardPattern, 0)
}

func (t *trial) spare() {
	a, rank := &t.args, t.c.Rank()
	if !t.sends(rank) {
		a.Src, a.Send = nil, engine.Blocks{}
	}
	if !t.receives(rank) {
		a.Dst, a.Recv = nil, engine.Blocks{}
	}
	if len(a.Src) == 0 {
		a.Src = nil
	}
	if len(a.Dst) == 0 {
		a.Dst = nil
	}
}

// call makes the call, and returns once it has ended.
func (t *trial) call(ctx context.Context) error {
	if t.blocking {
		return t.typ.run(ctx, t.c, &t.args)
	}
	return t.start(ctx).Wait()
}

func (t *trial) start(ctx context.Context) *async.Request { return t.typ.start(ctx, t.c, &t.args) }

// verify checks the output, and that nothing else has changed.
func (t *trial) verify() error {
	if bytes.Equal(t.arena, t.want) {
		return nil
	}
	size := t.typ.size
	for at := t.dstAt; t.verb.Reduces() && at < t.dstAt+len(t.args.Dst); at += size {
		if got, want := t.arena[at:at+size], t.want[at:at+size]; t.typ.isNaN(want) && t.typ.isNaN(got) {
			copy(want, got)
		}
	}
	at := firstDifference(t.arena, t.want)
	if at < 0 {
		return nil
	}
	if i := (at - t.dstAt) / size; at >= t.dstAt && i < len(t.args.Dst)/size {
		at = t.dstAt + i*size
		return fmt.Errorf("dst[%d] has the bytes %x, want %x", i, t.arena[at:at+size], t.want[at:at+size])
	}
	return fmt.Errorf("memory outside dst changed, %d bytes from the start of dst and %d from that of src", at-t.dstAt, at-t.srcAt)
}

// firstDifference returns the first index at which two slices of one length differ, or -1.
func firstDifference(got, want []byte) int {
	const stretch = 4096
	for start := 0; start < len(got); start += stretch {
		if end := min(start+stretch, len(got)); !bytes.Equal(got[start:end], want[start:end]) {
			for got[start] == want[start] {
				start++
			}
			return start
		}
	}
	return -1
}

func (t *trial) blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("rank %d of %d in %v: %w", t.c.Rank(), t.n, t.Case, err)
}

// Try makes each call in turn, and checks its output, its guards and the counters.
func (s Suite) Try(ctx context.Context, c *engine.Comm, cases ...Case) error {
	for _, k := range cases {
		t, before := newTrial(c, k, s.Reproducible), c.Stats()
		err := t.call(ctx)
		if err == nil {
			err = t.verify()
		}
		if err == nil {
			err = expectCounters(c, before.Add(t.counters(c.Rank())))
		}
		if err != nil {
			return t.blame(err)
		}
	}
	return nil
}

// TryAtOnce starts all the calls on each communicator before it waits for any.
// Odd ranks take the communicators in the opposite order.
func (s Suite) TryAtOnce(ctx context.Context, comms []*engine.Comm, cases [][]Case) error {
	trials, counters := make([][]*trial, len(comms)), make([]stats.Snapshot, len(comms))
	for i, c := range comms {
		counters[i] = c.Stats()
		for _, k := range cases[i] {
			t := newTrial(c, k, s.Reproducible)
			t.blocking = false
			trials[i], counters[i] = append(trials[i], t), counters[i].Add(t.counters(c.Rank()))
		}
	}
	if comms[0].Rank()%2 == 1 {
		slices.Reverse(trials)
	}
	all := slices.Concat(trials...)
	requests := make([]*async.Request, len(all))
	for i, t := range all {
		requests[i] = t.start(ctx)
	}
	for range all {
		i, err := async.WaitAny(requests...)
		if err == nil {
			err = all[i].verify()
		}
		if err != nil {
			return all[i].blame(err)
		}
		requests[i] = nil
	}
	for i, c := range comms {
		if err := expectCounters(c, counters[i]); err != nil {
			return err
		}
	}
	return nil
}

// expectCounters compares all but the times and the traffic on the wire.
func expectCounters(c *engine.Comm, want stats.Snapshot) error {
	got := c.Stats()
	if got.BytesSent == want.BytesSent && got.BytesReceived == want.BytesReceived &&
		got.Barriers == want.Barriers && maps.EqualFunc(got.Ops, want.Ops, sameCounts) {
		return nil
	}
	got.Wire, want.Wire = nil, nil
	return fmt.Errorf("the counters are %+v, want %+v", got, want)
}

func sameCounts(a, b stats.Op) bool {
	return a.Calls == b.Calls && a.BytesSent == b.BytesSent && a.BytesReceived == b.BytesReceived
}
