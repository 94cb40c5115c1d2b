package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
)

type progress struct {
	Epoch  int
	Losses []float64
	Seen   map[string]int
	Began  time.Time
	Best   *matrix.Dense[float32]
}

func someProgress() progress {
	p := progress{3, []float64{2.5, 1.25}, map[string]int{}, time.Unix(1e9, 0).UTC(), dense(2, 2, 1)}
	for i := range 30 {
		p.Seen[fmt.Sprint("file", i)] = i
	}
	return p
}

type counter struct{ n int }

func (c *counter) CheckpointState() State { return State{"step": &c.n} }

func TestValuesAndNestedNames(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "directory")
	const odd = "a \"name\" <with>\\ \x00 é/😀"
	onRanks(t, 3, func(r *rank) {
		require.NoError(r, r.save(dir, State{
			"run": State{"progress": new(someProgress()), "more": map[string]any{"rate": new(0.5), odd: new("text")}},
			"opt": &counter{7}, "z": new(complex(1, 2)), "nothing": new(struct{}), "none": new([]int(nil)),
			fmt.Sprint("seed.", r.me): new(uint64(10 + r.me)),
		}))
	})
	onRanks(t, 2, func(r *rank) {
		p, opt, none := progress{Seen: map[string]int{"stale": 1}}, new(counter), []int{1}
		var rate float32
		var text string
		var seed uint64
		var z complex64
		require.NoError(r, r.load(dir, State{
			"run.progress": &p, "run.more": State{"rate": &rate, odd: &text}, "opt": opt, "z": &z, "nothing": new(struct{}), "none": &none,
			fmt.Sprint("seed.", 2-r.me): &seed,
		}))
		assert.Equal(r, []any{someProgress(), 7, float32(0.5), "text", uint64(12 - r.me), complex64(1 + 2i), []int(nil)},
			[]any{p, opt.n, rate, text, seed, z, none})
	})
}

func TestRanksPassDifferentNames(t *testing.T) {
	dir := t.TempDir()
	onRanks(t, 5, func(r *rank) { // two stages of two ranks, and a rank with nothing
		stage, err := r.comm.Split(r.ctx, r.me/2, 0)
		require.NoError(r, err)
		g, err := grid.New(r.ctx, stage, 0)
		require.NoError(r, err)
		var s State
		if r.me < 4 {
			s = State{fmt.Sprint("h.", r.me/2): r.dist(g, 5, 9, byCols, r.me/2), "opt": &counter{3}}
		}
		require.NoError(r, r.save(dir, s))
	})
	onRanks(t, 3, func(r *rank) {
		got := dense(5, 9, 9)
		require.NoError(r, r.load(dir, State{fmt.Sprint("h.", r.me%2): got}))
		assert.Equal(r, dense(5, 9, r.me%2), got)
	})
}

func TestEmptyState(t *testing.T) {
	dir := t.TempDir()
	onRanks(t, 2, func(r *rank) {
		r.refused(r.load(dir, nil), os.ErrNotExist)
		require.NoError(r, r.save(dir, nil))
		require.NoError(r, r.load(dir, nil))
		r.refused(r.load(dir, State{"w": dense(1, 1, 0)}), engine.ErrInvalid, `has no "w"`)
	})
}

func TestBadEntries(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "checkpoint")
	onRanks(t, 2, func(r *rank) {
		m, loop := dense(2, 3, 0), State{}
		loop["again"] = loop
		for _, bad := range []struct {
			s     State
			words string
		}{
			{State{"w": nil}, `"w" is nil`},
			{State{"a": State{"w": (*matrix.Dense[int])(nil)}}, `"a.w" is nil`},
			{State{"opt": (*counter)(nil)}, `"opt" is nil`},
			{State{"n": 3}, `"n": the type int cannot be an entry`},
			{State{"m": *m}, "pass a pointer"},
			{State{"p": new(struct{ secret int })}, "secret is unexported"},
			{State{"": m}, `"" cannot be a name`},
			{State{"\xff": m}, `"\xff" cannot be a name`},
			{State{"__metadata__": m}, "cannot be a name"},
			{State{"a.b": m, "a": State{"b": m}}, `two entries have the name "a.b"`},
			{loop, "must not contain itself"},
			{State{"s": Shard[float32](nil, 0, m)}, "neither may be nil"},
			{State{"s": Shard(m, 0, nil)}, "neither may be nil"},
			{State{"s": Shard(m, 0, m)}, "must be one row"},
			{State{"s": Shard(m, -1, dense(1, 2, 0))}, "does not lie within"},
			{State{"s": Shard(m, 5, dense(1, 2, 0))}, "does not lie within the 2×3 local part"},
		} {
			if r.me == 0 {
				bad.s = nil
			}
			r.refused(r.save(dir, bad.s), engine.ErrInvalid, "rank 1", bad.words)
			r.refused(r.load(dir, bad.s), engine.ErrInvalid, "rank 1", bad.words)
		}
		r.refused(r.save(dir, State{"v": new(any(errors.ErrUnsupported))}), engine.ErrInvalid, `"v"`, "interface")
		r.refused(r.save("", nil), engine.ErrInvalid, "the path is empty")
		r.refused(r.save(fmt.Sprint(dir, r.me), nil), engine.ErrMismatch, dir+"0", dir+"1")
	})
	assert.NoDirExists(t, dir)
	assert.ErrorIs(t, Save(testkit.Context(t), nil, dir, nil), engine.ErrInvalid)
}

func TestFreedMatrix(t *testing.T) {
	gputest.UseFake(t)
	onRanks(t, 1, func(r *rank) {
		p := newPlacer(r, 0, true)
		defer p.finish()
		m, err := matrix.NewDenseOn[float32](p.stream, 2, 2)
		require.NoError(r, err)
		require.NoError(r, m.Free())
		r.refused(r.save(t.TempDir(), State{"w": m}), engine.ErrInvalid, `"w"`, "freed")
	})
}

func TestCopiesThatDiffer(t *testing.T) {
	dir := t.TempDir()
	onRanks(t, 3, func(r *rank) {
		g := r.grid(0)
		mismatch := func(x any, blamed ...int) {
			err := r.save(dir, State{"same": dense(3, 3, 0), "x": x})
			r.refused(err, engine.ErrMismatch, `"x"`)
			if failure, _ := errors.AsType[*engine.OpError](err); blamed != nil {
				assert.Equal(r, blamed, failure.Ranks)
			}
		}
		for odd := range 3 {
			either := func(usual, other any) any { return map[bool]any{false: usual, true: other}[r.me == odd] }
			negativeZero, lastBit, other := dense(4, 9, 0), dense(4, 9, 0), someProgress()
			negativeZero.Set(0, 0, float32(math.Copysign(0, -1)))
			lastBit.Set(3, 8, math.Nextafter32(lastBit.At(3, 8), 0))
			other.Seen["file7"]++
			mismatch(either(dense(4, 9, 0), negativeZero), odd)
			mismatch(either(dense(4, 9, 0), lastBit), odd)
			mismatch(either(dense(4, 9, 0), dense(9, 4, 0)), odd)
			mismatch(either(new(1.0), new(float32(1))), odd)
			mismatch(either(new(someProgress()), &other), odd)
			mismatch(either(new("short"), new("longer")), odd)
			mismatch(either(r.dist(g, 4, 9, byRows, 1), dense(4, 9, 2))) // overlaps
		}
		nan := matrix.NewDense(1, 1, []float64{math.NaN()})
		r.alone(func() { assert.Empty(r, fileNames(r, dir)) })
		require.NoError(r, r.save(dir, State{"x": nan}))
	})
}

func TestElementThatNoRankHolds(t *testing.T) {
	dir := t.TempDir()
	onRanks(t, 2, func(r *rank) {
		g, m := r.grid(0), dense(4, 5, 0)
		s := State{}
		if r.me == 0 {
			s["w"] = r.dist(g, 4, 5, byRows, 0)
		}
		r.refused(r.save(dir, s), engine.ErrInvalid, `no rank holds element (1, 0) of "w"`)
		// The two have as many elements as the matrix, but one of them twice.
		twice := Shard(m, 9*r.me, matrix.NewDense[float32](1, 10, nil))
		r.refused(r.save(dir, State{"w": twice}), engine.ErrInvalid, "element (3, 4)")
		r.refused(r.save(dir, State{"w": Shard(m, 0, dense(1, 0, 0))}), engine.ErrInvalid, "element (0, 0)")
	})
}

func TestEntriesThatDoNotFit(t *testing.T) {
	dir := t.TempDir()
	onRanks(t, 2, func(r *rank) {
		type pair struct{ A, B int }
		require.NoError(r, r.save(dir, State{"ok": dense(2, 2, 1), "n": new(5), "w": dense(2, 6, 1), "pair": &pair{1, 2}}))
		for _, bad := range []struct {
			name  string
			entry any
			words string
		}{
			{"v", dense(2, 6, 0), `has no "v"`},
			{"w", dense(6, 2, 0), `"w" is float32 of shape [2 6]`},
			{"w", dense(1, 12, 0), "into float32 of shape [1 12]"},
			{"w", matrix.NewDense[int32](2, 6, nil), "into int32"},
			{"w", matrix.NewDense[complex64](2, 3, nil), "shape [2 3 2]"},
			{"w", new([]float32), "into a value of type []float32"},
			{"n", new(int32), `"n" is int64 of shape []`},
			{"pair", new(struct{ B, A int }), "struct{A int64; B int64}"},
			{"pair", matrix.NewDense[uint8](1, 16, nil), "is a value"},
		} {
			ok, n := dense(2, 2, 0), 0
			s := State{"ok": ok, "n": &n}
			if r.me == 1 {
				s[bad.name] = bad.entry
			}
			r.refused(r.load(dir, s), engine.ErrInvalid, bad.words)
			assert.Equal(r, dense(2, 2, 0), ok)
			assert.Zero(r, n)
		}
		var renamed struct{ A, B int64 }
		require.NoError(r, r.load(dir, State{"pair": &renamed}))
		assert.EqualValues(r, 2, renamed.B)
	})
}

// A fragile value can be saved if it is positive, and never loaded.
type fragile struct{ n int }

func (f *fragile) MarshalBinary() ([]byte, error) { return make([]byte, f.n), nil }
func (*fragile) UnmarshalBinary([]byte) error     { return errors.New("no good") }

func TestMarshalersThatFail(t *testing.T) {
	dir := t.TempDir()
	onRanks(t, 2, func(r *rank) {
		require.NoError(r, r.save(dir, State{"n": new(1), "f": &fragile{1}}))
		n := 0
		s := State{"n": &n}
		if r.me == 1 {
			s["f"] = new(fragile)
		}
		r.refused(r.load(dir, s), engine.ErrInvalid, `"f"`, "no good")
		assert.Zero(r, n)

		if r.me == 1 {
			assert.Panics(r, func() { _ = r.save(dir, State{"f": &fragile{-1}}) })
		} else {
			assert.ErrorContains(r, r.save(dir, nil), "panicked")
		}
	})
}

func TestSaveAgainstLoad(t *testing.T) {
	dir := t.TempDir()
	onRanks(t, 2, func(r *rank) {
		call := []func(context.Context, *engine.Comm, string, State) error{Save, Load}[r.me]
		assert.ErrorIs(r, call(r.ctx, r.comm, dir, nil), engine.ErrMismatch)
	})
}
