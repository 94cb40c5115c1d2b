package matrix_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/internal/dist"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
)

func TestMain(m *testing.M) {
	if encoded := os.Getenv(trialVariable); encoded != "" {
		serveTrial(encoded)
		return
	}
	checks := "6" // of each property, unless the command line says otherwise
	if testkit.Slow() {
		checks = "60"
	}
	check(flag.Set("rapid.checks", checks))
	testkit.Main(m)
}

// place is where a test's matrices live.
type place struct {
	name string
	// prepare skips the test if the place is missing. open gives a rank its stream.
	prepare func(t *testing.T) (open opener)
}

type opener func() (s matrix.Stream, release func() error, err error)

func onHost() (matrix.Stream, func() error, error) { return nil, func() error { return nil }, nil }

func onFake() (matrix.Stream, func() error, error) {
	s := newFakeStream()
	return s, func() error {
		if s.live != 0 {
			return fmt.Errorf("%d bytes of device memory were not freed", s.live)
		}
		return nil
	}, nil
}

var places = []place{
	{"host", func(*testing.T) opener { return onHost }},
	{"fake", func(*testing.T) opener { return onFake }},
}

// site runs ranks whose matrices are in one place.
type site struct {
	ctx  context.Context
	open opener
}

func everywhere(t *testing.T, test func(*testing.T, site)) {
	for _, p := range places {
		t.Run(p.name, func(t *testing.T) { test(t, site{testkit.Context(t), p.prepare(t)}) })
	}
}

func onDevices(t *testing.T, test func(*testing.T, site)) {
	for _, p := range places[1:] {
		t.Run(p.name, func(t *testing.T) { test(t, site{testkit.Context(t), p.prepare(t)}) })
	}
}

// rank is what the code of one rank needs. Its helpers end that code on an error.
type rank struct {
	*engine.Comm
	ctx      context.Context
	stream   matrix.Stream
	cleanups []func() error
	limits   dist.Limits // of the grids that it makes, if not zero
	failing  bool        // a call was meant to fail, so the stream may report that again
}

type stop struct{ error }

func check(err error) {
	if err != nil {
		panic(stop{err})
	}
}

func must[V any](v V, err error) V {
	check(err)
	return v
}

func (s site) run(t require.TestingT, n int, body func(r *rank)) {
	require.NoError(t, engine.RunLocal(s.ctx, n, engine.Config{}, func(ctx context.Context, c *engine.Comm) (err error) {
		stream, release, err := s.open()
		if err != nil {
			return err
		}
		r := &rank{Comm: c, ctx: ctx, stream: stream}
		// Ranks start and leave together, or a failure under test would hit one that
		// is still in Dup, or turn into a lost peer.
		together, err := c.Dup(ctx)
		if err == nil {
			err = together.Barrier(ctx)
		}
		if err != nil {
			return err
		}
		defer func() {
			switch p := recover().(type) {
			case nil:
				if failed := r.sync(nil); !r.failing {
					err = failed
				}
				err = errors.Join(err, together.Barrier(ctx))
			case stop:
				err = p.error
			default:
				panic(p)
			}
			for _, cleanup := range r.cleanups {
				err = errors.Join(err, cleanup())
			}
			err = errors.Join(err, together.Close(), release())
		}()
		body(r)
		return nil
	}))
}

// sync returns the outcome of a blocking call that returned err.
func (r *rank) sync(err error) error {
	if r.stream == nil {
		return err
	}
	if failed := r.stream.Sync(r.ctx); err == nil {
		return failed
	}
	return err
}

// fails checks the outcome of a blocking call that returned err.
func (r *rank) fails(t *testing.T, err, sentinel error, text string) {
	t.Helper()
	r.failing = true
	err = r.sync(err)
	assert.ErrorIs(t, err, sentinel, "rank %d", r.Rank())
	assert.ErrorContains(t, err, text, "rank %d", r.Rank())
	assert.ErrorAs(t, err, new(*engine.OpError))
}

// gridOf makes a grid of the given ranks, or of all.
func (r *rank) gridOf(height int, ranks ...int) (g *grid.Grid) {
	if ranks == nil {
		g = must(grid.New(r.ctx, r.Comm, height))
	} else {
		g = must(grid.NewSubset(r.ctx, r.Comm, ranks, height))
	}
	(*dist.Grid)(g).SetLimits(r.limits)
	r.cleanups = append(r.cleanups, g.Close)
	return g
}

func tabulate[T engine.Number](rows, cols int, f func(i, j int) T) *matrix.Dense[T] {
	m := matrix.NewDense[T](rows, cols, nil)
	for i := range rows {
		for j := range cols {
			m.Set(i, j, f(i, j))
		}
	}
	return m
}

// dense returns a matrix of f's values in r's place.
func dense[T engine.Number](r *rank, rows, cols int, f func(i, j int) T) *matrix.Dense[T] {
	m := must(matrix.NewDenseOn[T](r.stream, rows, cols))
	r.cleanups = append(r.cleanups, m.Free)
	check(matrix.Copy(r.ctx, m, tabulate(rows, cols, f)))
	return m
}

// dealt is dense for a distributed matrix.
func dealt[T engine.Number](r *rank, g *grid.Grid, rows, cols int, l matrix.Layout, f func(i, j int) T) *matrix.Dist[T] {
	d := must(matrix.NewDistOn[T](r.stream, g, rows, cols, l))
	r.cleanups = append(r.cleanups, d.Free)
	check(d.Fill(f))
	return d
}

func constant[T engine.Number](v T) func(i, j int) T { return func(int, int) T { return v } }

// number converts x as Go does, by way of int64 for an integer. A complex number gets x in both parts.
func number[T engine.Number](x float64) (n T) {
	switch v := reflect.ValueOf(&n).Elem(); {
	case v.CanInt():
		v.SetInt(int64(x))
	case v.CanUint():
		v.SetUint(uint64(int64(x)))
	case v.CanFloat():
		v.SetFloat(x)
	case v.CanComplex():
		v.SetComplex(complex(x, x))
	default:
		half := matrix.NewDense[T](1, 1, nil)
		check(matrix.Convert(half, matrix.NewDense(1, 1, []float64{x})))
		return half.At(0, 0)
	}
	return n
}

// distinct has another value at each place of a small matrix, and for each seed.
func distinct(seed int) func(i, j int) float32 {
	return func(i, j int) float32 { return float32(10000*seed + 100*i + j) }
}

// holds stops r unless m has f's values.
func holds[T engine.Number](r *rank, m *matrix.Dense[T], f func(i, j int) T, what ...any) {
	rows, cols := m.Dims()
	got := matrix.NewDense[T](rows, cols, nil)
	check(matrix.Copy(r.ctx, got, m))
	for i := range rows {
		for j := range cols {
			if got.At(i, j) != f(i, j) {
				check(fmt.Errorf("rank %d has %v at local (%d, %d), not %v: %v", r.Rank(), got.At(i, j), i, j, f(i, j), what))
			}
		}
	}
}

// holdsShare is holds with the indices of the whole matrix.
func holdsShare[T engine.Number](r *rank, d *matrix.Dist[T], f func(i, j int) T, what ...any) {
	holds(r, d.Local(), func(i, j int) T { return f(d.GlobalRow(i), d.GlobalCol(j)) }, what...)
}

func dims[M interface{ Dims() (int, int) }](m M) [2]int {
	rows, cols := m.Dims()
	return [2]int{rows, cols}
}

var allLayouts = []matrix.Layout{
	{}, layout(matrix.MC, matrix.Star), layout(matrix.Star, matrix.MC), layout(matrix.MR, matrix.Star), layout(matrix.Star, matrix.MR),
	layout(matrix.MC, matrix.MR), layout(matrix.MR, matrix.MC), layout(matrix.VC, matrix.Star), layout(matrix.Star, matrix.VC),
	layout(matrix.VR, matrix.Star), layout(matrix.Star, matrix.VR), layout(matrix.Circ, matrix.Circ),
}

// sampledLayouts returns allLayouts in a slow run, and otherwise one of each kind.
func sampledLayouts() []matrix.Layout {
	if testkit.Slow() {
		return allLayouts
	}
	return []matrix.Layout{{}, layout(matrix.Star, matrix.MC), blocks, rows, layout(matrix.Circ, matrix.Circ)}
}

func layout(rows, cols matrix.Axis) matrix.Layout { return matrix.Layout{Rows: rows, Cols: cols} }
