package trainer

import (
	"context"
	"slices"
	"sort"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/matrix"
)

// NewSynchronizerLike is [NewSynchronizer] for gradients that are in new memory at each
// step, as frameworks return them. Gradient i has the shape of params[i], and is on the
// same stream or the host. The params themselves are not read, written or kept.
// In each step, pass every gradient to [Synchronizer.ReadyAt].
func NewSynchronizerLike[T float32 | float64](ctx context.Context, c *engine.Comm, params []*matrix.Dense[T], cfg SyncConfig) (*Synchronizer[T], error) {
	s, err := newSynchronizer(ctx, c, params, cfg, matrix.Propose("params", params))
	if err != nil {
		return nil, err
	}
	s.fresh = &freshGradients[T]{all: make([]freshGradient[T], len(params))}
	if len(params) > 0 {
		s.fresh.stream = params[0].Stream()
	}
	for _, b := range s.buckets {
		for _, g := range b.gradients {
			s.fresh.all[g.index].gradient = g
		}
	}
	return s, nil
}

// ReadyAt is Ready for a Synchronizer from [NewSynchronizerLike]: grad is this step's
// gradient i, and Wait leaves the mean in it. It is copied no more than a registered
// gradient would be. A rank without samples passes matrices too, which are not read.
//
// The gradients of a step must not overlap, and their memory must stay valid until Wait
// or Close has returned; on a device, until the stream has also passed that call. If i or
// grad is invalid, the step fails on all ranks.
func (s *Synchronizer[T]) ReadyAt(i int, grad *matrix.Dense[T]) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkInStep("ReadyAt"); err != nil {
		return err
	}
	switch {
	case s.fresh == nil:
		return invalid(opSync, "ReadyAt on a Synchronizer of registered gradients; call Ready, or use NewSynchronizerLike")
	case s.failure != nil:
		return s.failure
	}
	g, err := s.fresh.bind(i, grad)
	if err == nil && g.bucket.alone {
		g.bucket.inPlace = !padded(grad)
		err = s.allocate(g.bucket)
	}
	if err != nil {
		s.failure = s.comm.Fail(opSync, err) // or peers would wait for the gradient
		return s.failure
	}
	return s.markReady(g)
}

// freshGradients holds the matrices that ReadyAt has been given in the step in progress.
type freshGradients[T float] struct {
	stream matrix.Stream
	all    []freshGradient[T] // by index

	// Those that are bound and not empty. Contiguous ones cannot interleave, so they
	// are kept by address, and only a new one's neighbours can overlap it.
	contiguous, padded []*freshGradient[T]
}

type freshGradient[T float] struct {
	*gradient[T]
	bound matrix.Dense[T] // a copy, so that the program may reuse its variable
	at    device.View
}

// bind makes m the matrix of gradient i, or says why it cannot be.
func (f *freshGradients[T]) bind(i int, m *matrix.Dense[T]) (*gradient[T], error) {
	switch {
	case i < 0 || i >= len(f.all):
		return nil, invalid(opSync, "ReadyAt of gradient %d; there are %d, numbered from 0", i, len(f.all))
	case f.all[i].ready:
		return nil, invalid(opSync, "ReadyAt of gradient %d twice in one step", i)
	case m == nil:
		return nil, invalid(opSync, "gradient %d is nil", i)
	case m.Stream() != f.stream:
		return nil, invalid(opSync, "gradient %d is %s", i, misplacement(m.Stream(), f.stream))
	}
	g := &f.all[i]
	g.bound, g.matrix = *m, &g.bound
	var err error
	if g.at, err = g.view(); err != nil {
		return nil, err
	}
	if other := f.insert(g); other != nil {
		return nil, invalid(opSync, "gradients %d and %d share memory; each needs its own until Wait", other.index, i)
	}
	return g.gradient, nil
}

func misplacement(got, want matrix.Stream) string {
	switch {
	case got == nil:
		return "on the host, and the params were on a device"
	case want == nil:
		return "on a device, and the params were on the host"
	default:
		return "on another stream than the params were"
	}
}

// insert notes where g lies, unless it overlaps another gradient, which it then returns.
func (f *freshGradients[T]) insert(g *freshGradient[T]) (overlapped *freshGradient[T]) {
	if g.at.Empty() {
		return nil
	}
	firstThat := func(holds func(other *device.View) bool) int {
		return sort.Search(len(f.contiguous), func(k int) bool { return holds(&f.contiguous[k].at) })
	}
	from := firstThat(func(other *device.View) bool { return other.Distance(g.at) < other.Len }) // ends after g starts
	to := firstThat(func(other *device.View) bool { return g.at.Distance(*other) >= g.at.Len })  // starts after g ends
	for _, others := range [][]*freshGradient[T]{f.contiguous[from:to], f.padded} {
		for _, other := range others {
			if other.at.Overlaps(g.at) {
				return other
			}
		}
	}
	if g.at.Contiguous() {
		f.contiguous = slices.Insert(f.contiguous, from, g)
	} else {
		f.padded = append(f.padded, g)
	}
	return nil
}

// release drops all references to the step's matrices.
func (f *freshGradients[T]) release() {
	for i, g := range f.all {
		g.matrix = nil
		f.all[i] = freshGradient[T]{gradient: g.gradient}
	}
	f.contiguous, f.padded = f.contiguous[:0], f.padded[:0]
}
