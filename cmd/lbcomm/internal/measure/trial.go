package measure

import (
	"context"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
)

// trial is one call to measure.
type trial struct {
	verb
	elem        elemType
	op          engine.Op
	rootRank    int
	rank, ranks int
	bytes       int // as asked for
	inPlace     bool
	input       input
}

// block returns the elements in one rank's block, and count those in the whole.
// A size too small for it is rounded up to one element a block.
func (t trial) block() int {
	switch {
	case t.src == empty || t.bytes == 0:
		return 0
	case t.blocked():
		return max(1, t.bytes/t.elem.size/t.ranks)
	}
	return max(1, t.bytes/t.elem.size)
}

func (t trial) count() int {
	if t.blocked() {
		return t.block() * t.ranks
	}
	return t.block()
}

func (t trial) length(e extent) int {
	if e == oneBlock {
		return t.block()
	}
	return t.count()
}

// idle reports whether the call leaves this rank's dst alone.
func (t trial) idle() bool {
	return t.pair && t.rank > 1 || t.name == "bandwidth" && t.rank == 0
}

// expected returns element i of the given block of this rank's result.
func (t trial) expected(block, i int) float64 {
	if t.blocked() && t.src == whole {
		i += t.rank * t.block()
	}
	from := 0
	switch t.origin {
	case fromAll:
		return reduction(t.op, t.input, t.ranks, i%period)
	case fromRoot:
		from = t.rootRank
	case fromEach:
		from = block
	case fromPrevious:
		_, from = t.neighbours()
	case fromPartner:
		from = 1 - t.rank
	}
	return t.input(from, i%period)
}

// workload is a trial with its buffers, in host or device memory. Methods time
// nothing else, so they serve both.
type workload struct {
	call  func() error // on a device, only queued
	wait  func() error // for the calls so far to end
	fill  func() error // src with the input
	clear func() error // dst
	wrong func() (int, error)
	close func() error
}

// check makes one call on fresh data, and counts this rank's wrong elements.
func (w workload) check() (int, error) {
	for _, step := range []func() error{w.clear, w.fill, w.call, w.wait} {
		if err := step(); err != nil {
			return 0, err
		}
	}
	return w.wrong()
}

// memory is where buffers of type B, with elements of type T, live.
type memory[T engine.Number, B any] interface {
	Alloc(n int) (B, error)
	Free(B) error
	Slice(b B, i, j int) B
	// Write has fill set all of b, and Read shows b to look.
	Write(b B, fill func([]T)) error
	Read(b B, look func([]T)) error
	// Bind returns the trial's call on these buffers.
	Bind(ctx context.Context, t trial, dst, src B) func() error
	Wait(ctx context.Context) error
}

func newWorkload[T engine.Number, B any](ctx context.Context, t trial, m memory[T, B], convert func(float64) T) (workload, error) {
	var owned []B
	release := func() (err error) {
		for _, buffer := range owned {
			err = errors.Join(err, m.Free(buffer))
		}
		return err
	}
	lengths := []int{t.length(t.dst), t.length(t.src)}
	if t.inPlace {
		lengths = []int{t.count()}
	}
	for _, n := range lengths {
		buffer, err := m.Alloc(n)
		if err != nil {
			return workload{}, errors.Join(fmt.Errorf("allocating %d bytes: %w", n*t.elem.size, err), release())
		}
		owned = append(owned, buffer)
	}
	dst, src := owned[0], owned[len(owned)-1]
	if t.inPlace && t.dst == oneBlock {
		dst = m.Slice(dst, t.rank*t.block(), (t.rank+1)*t.block())
	}
	if t.inPlace && t.src == oneBlock {
		src = m.Slice(src, t.rank*t.block(), (t.rank+1)*t.block())
	}
	if t.rank != t.rootRank && t.root == rootHasDst {
		dst = m.Slice(dst, 0, 0)
	}
	if t.rank != t.rootRank && t.root == rootHasSrc && !t.oneBuffer {
		src = m.Slice(src, 0, 0)
	}

	own := cycle(convert, func(i int) float64 { return t.input(t.rank, i) })
	return workload{
		call:  m.Bind(ctx, t, dst, src),
		wait:  func() error { return m.Wait(ctx) },
		fill:  func() error { return m.Write(src, func(s []T) { tile(s, own) }) },
		clear: func() error { return m.Write(dst, func(s []T) { clear(s) }) },
		wrong: func() (wrong int, err error) {
			if !t.idle() && t.block() > 0 {
				err = m.Read(dst, func(s []T) { wrong = countWrong(t, s, convert) })
			}
			return wrong, err
		},
		close: release,
	}, nil
}

func countWrong[T engine.Number](t trial, result []T, convert func(float64) T) (wrong int) {
	for block := range len(result) / t.block() {
		want := cycle(convert, func(i int) float64 { return t.expected(block, i) })
		for i, x := range result[block*t.block():][:t.block()] {
			if x != want[i%period] {
				wrong++
			}
		}
	}
	return wrong
}
