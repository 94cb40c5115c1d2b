package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/stats"
)

// A fold is an AllReduceFunc of so many records.
type fold struct {
	records, width int
	distance       int // from src to dst, in elements
	f              func(acc, next []uint32)
}

// compose reads each pair as the map x ↦ ax + b. Composing those is associative, and not commutative.
func compose(acc, next []uint32) {
	for i := 0; i < len(acc); i += 2 {
		acc[i], acc[i+1] = acc[i]*next[i], acc[i+1]*next[i]+next[i+1]
	}
}

// mix is not even associative, so only a left fold gives the reference's result.
func mix(acc, next []uint32) {
	for i := range acc {
		acc[i] = 31*acc[i] + next[i]
	}
}

func (k fold) input(rank int) []uint32 {
	row := make([]uint32, k.records*k.width)
	for i := range row {
		row[i] = uint32(i+7*rank+1)*2654435761 | 1
	}
	return row
}

func (k fold) try(ctx context.Context, c *engine.Comm) error {
	want := k.input(0)
	for rank := 1; rank < c.Size(); rank++ {
		k.f(want, k.input(rank))
	}
	arena := append(k.input(c.Rank()), make([]uint32, k.distance)...)
	src, dst := arena[:len(want)], arena[k.distance:]
	before, whole := c.Stats(), true
	if err := engine.AllReduceFunc(ctx, c, dst, src, k.width, func(acc, next []uint32) {
		whole = whole && len(acc) > 0 && len(acc) == len(next) && len(acc)%k.width == 0
		c.Stats() // takes the engine's lock
		k.f(acc, next)
	}); err != nil {
		return err
	}
	others := int64(c.Size() - 1)
	sent := 4 * int64(len(src)) * min(others, 1)
	op := stats.Op{Calls: 1, BytesSent: sent, BytesReceived: sent * others}
	return errors.Join(
		expectEqual("that f got whole records", whole, true),
		expectEqual("that dst is the fold", slices.Equal(dst, want), true),
		expectEqual("that src is intact", k.distance < len(src) || slices.Equal(src, k.input(c.Rank())), true),
		expectCounters(c, before.Add(stats.Snapshot{BytesSent: sent, BytesReceived: op.BytesReceived, Ops: map[string]stats.Op{"allreducefunc": op}})))
}

// ownOperators reduces slices and values by functions that show the order of the ranks.
func (s Suite) ownOperators(ctx context.Context, c *engine.Comm, _ uint64) error {
	f, join := compose, func(a, b string) string { return a + b }
	if s.Reproducible {
		f, join = mix, func(a, b string) string { return "(" + a + b + ")" }
	}
	for _, k := range []fold{{0, 2, 0, f}, {1, 2, 0, f}, {73, 6, 500, f}, {12_001, 6, 1, f}, {2, 70_000, 0, f}} {
		if err := k.try(ctx, c); err != nil {
			return fmt.Errorf("with %d records of %d: %w", k.records, k.width, err)
		}
	}
	for _, scale := range []int{1, 50_000} {
		word := func(rank int) string { return strings.Repeat(string(rune('a'+rank)), rank%4*scale) }
		want := word(0)
		for rank := 1; rank < c.Size(); rank++ {
			want = join(want, word(rank))
		}
		got, err := lbcomm.AllReduceFunc(ctx, c, word(c.Rank()), join)
		if err := errors.Join(err, expectEqual("that the string is the fold", got == want, true)); err != nil {
			return err
		}
	}
	ends, err := lbcomm.AllReduceFunc(ctx, c, [2]int{c.Rank(), c.Rank()}, func(a, b [2]int) [2]int { return [2]int{a[0], b[1]} })
	return errors.Join(err, expectEqual("the first and last rank", ends, [2]int{0, c.Size() - 1}))
}

// failingOperators has the last rank make a mistake, or rank 0's function panic. No rank may succeed.
func failingOperators(ctx context.Context, c *engine.Comm, _ uint64) error {
	type arguments struct {
		dst, src, width int
		f               func(acc, next []uint32)
	}
	run := func(c *engine.Comm, a arguments) error {
		return engine.AllReduceFunc(ctx, c, make([]uint32, a.dst), make([]uint32, a.src), a.width, a.f)
	}
	good := arguments{4, 4, 2, compose}
	for _, bad := range []struct {
		arguments
		sentinel error
		word     string
	}{
		{arguments{4, 4, 0, compose}, engine.ErrInvalid, "width is 0"},
		{arguments{4, 4, 3, compose}, engine.ErrInvalid, "records of 3"},
		{arguments{2, 4, 2, compose}, engine.ErrInvalid, "dst has 2"},
		{arguments{4, 4, 2, nil}, engine.ErrInvalid, "f is nil"},
		{arguments{4, 4, 4, compose}, engine.ErrMismatch, "records of 4"},
		{arguments{0, 0, 2, compose}, engine.ErrMismatch, "0 uint32"},
	} {
		if c.Size() == 1 && errors.Is(bad.sentinel, engine.ErrMismatch) {
			continue // it takes two to disagree
		}
		if err := onDup(ctx, c, func(dup *engine.Comm) error {
			if c.Rank() == c.Size()-1 {
				return expectError(run(dup, bad.arguments), bad.sentinel, bad.word)
			}
			return expectError(run(dup, good), bad.sentinel, bad.word)
		}); err != nil {
			return err
		}
	}
	if c.Size() == 1 {
		return nil // f never runs
	}
	return onDup(ctx, c, func(dup *engine.Comm) (err error) {
		if c.Rank() != 0 {
			return expectError(run(dup, good), engine.ErrAborted, "panicked")
		}
		defer func() { err = expectEqual("the panic", recover(), any("in f")) }()
		return run(dup, arguments{4, 4, 2, func(_, _ []uint32) { panic("in f") }})
	})
}
