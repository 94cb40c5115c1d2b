package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
)

// heal leaves the records that a Heal would, and returns the Restore that follows it.
func (r *rank) heal(replaced ...int) *restorer {
	validity, isNew := (*comm.Comm)(r.comm).Validity(), slices.Contains(replaced, r.me)
	if isNew {
		validity.Inherit(nil)
	} else {
		validity.Inherit(validity)
	}
	return &restorer{collective: &collective{ctx: r.ctx, comm: r.comm, op: restoreOp, chunkBytes: smallChunk}, replaced: isNew, inPlace: true}
}

func (r *rank) restore(s State, replaced ...int) error { return r.heal(replaced...).run(s, nil) }

func (r *rank) restoreFrom(s, old State, replaced ...int) error {
	c := r.heal(replaced...)
	c.inPlace = false
	return c.run(s, old)
}

// A replica is a state whose content follows from its step.
type replica struct {
	step    int
	weight  *matrix.Dense[float32]
	history []string
}

func replicaAt(step int) *replica {
	return &replica{step, dense(5, 7, step), slices.Repeat([]string{"a step"}, step)}
}

// state has the step under a name that all stages share.
func (p *replica) state(stage int) State {
	return State{"step": &p.step, fmt.Sprint("stage", stage): State{"weight": p.weight, "history": &p.history}}
}

// replacedOf returns the ranks that are at step 0.
func replacedOf(steps []int) (replaced []int) {
	for rank, step := range steps {
		if step == 0 {
			replaced = append(replaced, rank)
		}
	}
	return replaced
}

// testRestoreAmongLayouts has the ranks that hold the old state be some of those that get the new.
func testRestoreAmongLayouts(t *testing.T, onDevice bool, count int, jobs [][2]int) {
	for seed, sizes := range jobs {
		onRanks(t, sizes[1], func(r *rank) {
			survives := r.me >= sizes[1]-sizes[0]
			color := 0
			if survives {
				color = 1
			}
			side, err := r.comm.Split(r.ctx, color, 0)
			require.NoError(r, err)
			var old State
			if survives {
				p := newPlacer(&rank{t, r.ctx, side, side.Rank()}, uint64(2*seed), onDevice)
				defer p.finish()
				old = p.state(count, true)
			}
			p := newPlacer(r, uint64(2*seed+1), onDevice)
			defer p.finish()
			require.NoError(r, r.restoreFrom(p.state(count, false), old))
		})
	}
}

func TestRestoreFillsAnyLayoutFromAnyOther(t *testing.T) {
	testRestoreAmongLayouts(t, false, 80, testkit.Cases([][2]int{{4, 6}, {2, 2}}, [2]int{1, 7}, [2]int{6, 7}, [2]int{6, 6}, [2]int{1, 1}))
}

func TestRestoreOnTheFakeGPU(t *testing.T) {
	gputest.UseFake(t)
	testRestoreAmongLayouts(t, true, 30, testkit.Cases([][2]int{{2, 3}}, [2]int{1, 1}, [2]int{4, 4}))
}

func TestRestoreOnAGPU(t *testing.T) {
	gputest.NeedGPU(t)
	testRestoreAmongLayouts(t, true, 80, [][2]int{{3, 4}, {1, 1}})
}

func TestRestoreInPlaceNeedsACopyOfEachPart(t *testing.T) {
	onRanks(t, 6, func(r *rank) {
		g := r.grid(2)
		for _, c := range []struct {
			layout   matrix.Layout
			replaced []int
			survives bool
		}{
			{matrix.Layout{Rows: matrix.MC, Cols: matrix.Star}, []int{0, 1, 2, 3}, true},
			{matrix.Layout{Rows: matrix.Star, Cols: matrix.MR.Block(2)}, []int{0, 5}, true},
			{matrix.Layout{Rows: matrix.Circ, Cols: matrix.Circ}, []int{3}, true},
			{byRows, []int{4}, false},
		} {
			seed := 1
			if slices.Contains(c.replaced, r.me) {
				seed = 2
			}
			w := r.dist(g, 9, 11, c.layout, seed)
			err := r.restore(State{"w": w}, c.replaced...)
			if c.survives {
				require.NoError(r, err)
				seed = 1
			} else {
				r.refused(err, ErrNoCopy, `no rank holds element (4, 0) of "w"; rank 4 is new`)
			}
			assert.Equal(r, r.dist(g, 9, 11, c.layout, seed).Local(), w.Local())
		}
	})
}

// Ranks 0 to 2 are one stage, and the others another. Step 0 marks a rank that is replaced.
func TestRestoreTakesTheLatestStepThatIsWhole(t *testing.T) {
	const none = -1
	for _, c := range []struct {
		steps [6]int
		want  int
	}{
		{[6]int{0, 4, 4, 4, 4, 4}, 4},
		{[6]int{4, 0, 5, 4, 4, 5}, 5},
		{[6]int{4, 0, 5, 4, 4, 4}, 4},
		{[6]int{3, 4, 5, 3, 4, 0}, 4},
		{[6]int{4, 4, 5, 4, 4, 5}, 5},
		{[6]int{5, 0, 5, 4, 4, 4}, none},
		{[6]int{4, 4, 4, 0, 0, 0}, none},
		{[6]int{0, 0, 0, 0, 0, 0}, none},
	} {
		onRanks(t, len(c.steps), func(r *rank) {
			p, want := replicaAt(c.steps[r.me]), c.want
			err := r.restore(p.state(r.me/3), replacedOf(c.steps[:])...)
			if want == none {
				r.refused(err, ErrNoCopy, "no copy of the state has survived")
				assert.NotErrorIs(r, err, engine.ErrPeerLost, "a program would heal again and again")
				want = c.steps[r.me]
			} else {
				require.NoError(r, err)
			}
			assert.Equal(r, replicaAt(want), p, c.steps)
		})
	}
}

func TestRestoreDoesNotGuessTheStepOfAStage(t *testing.T) {
	onRanks(t, 4, func(r *rank) {
		p := replicaAt([]int{4, 5, 4, 0}[r.me])
		s := State{fmt.Sprint("own", r.me/2): p.state(0)}
		r.refused(r.restore(s, 3), ErrNoCopy, `ranks differ on "own0.step"`)

		c := r.heal(3) // but trainers with names of their own need not be at one step
		c.trainer = r.me / 2
		require.NoError(r, c.run(s, nil))
		assert.Equal(r, replicaAt(5-r.me/2), p)
	})
}

func TestRestoreRefusesCopiesThatDiffer(t *testing.T) {
	for name, spoil := range map[string]func(*replica){
		"weight":  func(p *replica) { p.weight.Set(4, 6, 0) },
		"history": func(p *replica) { p.history = nil },
	} {
		onRanks(t, 4, func(r *rank) {
			p := replicaAt(3)
			if r.me == 2 {
				spoil(p)
			}
			err := r.restore(p.state(0), 0)
			r.refused(err, ErrNoCopy, name)
			assert.ErrorIs(r, err, engine.ErrMismatch)
		})
	}
}

// An integer that belongs to the rank must not pass for a count of steps. Rank 3 is replaced.
func TestRestoreRefusesValuesThatDifferByRank(t *testing.T) {
	onRanks(t, 4, func(r *rank) {
		for _, steps := range [][4]int{{4, 4, 4, 0}, {5, 4, 4, 0}, {5, 5, 4, 0}} {
			p, seed, text := replicaAt(steps[r.me]), 100+r.me, fmt.Sprint(r.me)
			for _, s := range []State{
				{"model": p.state(0), "own": &seed},
				{"model": p.state(0), "own": &text},
				{"step": &p.step, "history": &p.history, "own": &seed},
			} {
				err := r.restore(s, 3)
				r.refused(err, ErrNoCopy, `"own"`)
				assert.ErrorIs(r, err, engine.ErrMismatch)
			}
			assert.Equal(r, []any{replicaAt(steps[r.me]), 100 + r.me, fmt.Sprint(r.me)}, []any{p, seed, text})
		}
	})
}

// Two trainers of two ranks use the same names. Step 0 marks a rank that is replaced.
func TestRestoreKeepsTrainersApart(t *testing.T) {
	onRanks(t, 4, func(r *rank) {
		for _, c := range []struct {
			steps    [4]int
			replicas bool
			want     int
			refusal  string
		}{
			{steps: [4]int{4, 4, 4, 0}, want: 4},
			{steps: [4]int{0, 4, 0, 4}, want: 4},
			{steps: [4]int{5, 4, 4, 0}, want: 4},
			{steps: [4]int{5, 5, 4, 0}, refusal: "trainer 1 is not at the others' step"},
			{steps: [4]int{4, 5, 0, 0}, replicas: true, want: 5},
		} {
			at := func(step int) *replica {
				p := replicaAt(step)
				if !c.replicas {
					p.weight.Set(0, 0, float32(r.me/2))
				}
				return p
			}
			p, restorer := at(c.steps[r.me]), r.heal(replacedOf(c.steps[:])...)
			restorer.trainer = r.me / 2
			err := restorer.run(p.state(0), nil)
			if c.refusal == "" {
				require.NoError(r, err)
			} else {
				r.refused(err, ErrNoCopy, c.refusal)
			}
			assert.Equal(r, at(cmp.Or(c.want, c.steps[r.me])), p, c.steps)
		}

		// Rank 3's rows are left only in the other trainer, whose model is another.
		trainer, err := r.comm.Split(r.ctx, r.me/2, 0)
		require.NoError(r, err)
		g := (&rank{t, r.ctx, trainer, trainer.Rank()}).grid(2)
		restorer := r.heal(3)
		restorer.trainer = r.me / 2
		r.refused(restorer.run(State{"stage0.weight": r.dist(g, 4, 3, byRows, r.me/2)}, nil), ErrNoCopy, "different copies")
	})
}

// Each rank is a trainer. In the end none is left of those that have saved.
func TestSaveShowsThatTrainersAreReplicas(t *testing.T) {
	dir := t.TempDir()
	onRanks(t, 3, func(r *rank) {
		require.NoError(r, r.save(dir, replicaAt(1).state(0)))
		for _, steps := range [][3]int{{0, 2, 3}, {4, 0, 0}, {0, 6, 5}} {
			p, restorer := replicaAt(steps[r.me]), r.heal(replacedOf(steps[:])...)
			restorer.trainer = r.me
			require.NoError(r, restorer.run(p.state(0), nil))
			assert.Equal(r, replicaAt(slices.Max(steps[:])), p)
		}
	})
}

func TestTornStateIsNeitherCopiedNorSaved(t *testing.T) {
	dir := t.TempDir()
	onRanks(t, 3, func(r *rank) {
		p, cause := replicaAt(4), error(nil)
		if r.me == 1 {
			p.step, cause = 5, errors.New("half an update")
		}
		s := State{"model": p.state(0), "torn": Torn(cause)}
		r.refused(r.save(dir, s), engine.ErrInvalid, "half an update")
		require.NoError(r, r.restore(s, 0))
		assert.Equal(r, replicaAt(4), p)
		r.refused(r.restore(s, 0, 2), ErrNoCopy, "rank 1 is between two steps", "half an update")
	})
}

// undecodable makes a call fail after the matrices have been written, as a death would.
type undecodable struct{ Version byte }

func (undecodable) MarshalBinary() ([]byte, error) { return nil, nil }
func (*undecodable) UnmarshalBinary([]byte) error  { return assert.AnError }

func TestRankWhoseFillingWasCutShortGivesNoCopies(t *testing.T) {
	dir := t.TempDir()
	onRanks(t, 3, func(r *rank) {
		p := replicaAt([]int{5, 4, 0}[r.me])
		s := p.state(0)
		cutShort := State{"step": s["step"], "stage0": s["stage0"], "trap": &undecodable{1}}
		require.ErrorContains(r, r.restore(cutShort, 2), "trap")
		r.refused(r.restore(s, 0), ErrNoCopy, "rank 1 was not filled completely", "rank 2 was not filled completely")

		// Load mends that, unless it is cut short too.
		saved := replicaAt(2).state(0)
		saved["trap"] = &undecodable{1}
		require.NoError(r, r.save(dir, saved))
		require.ErrorContains(r, r.load(dir, cutShort), "trap")
		r.refused(r.restore(s), ErrNoCopy, "rank 0 was not filled completely")
		require.NoError(r, r.load(dir, s))
		require.NoError(r, r.restore(s, 0, 1))
		assert.Equal(r, replicaAt(2), p)
	})
}

// Rank 1 is replaced, and rank 0 goes before it has passed on the state.
func TestReplacementThatNeverRestoredGivesNoCopies(t *testing.T) {
	t.Parallel()
	ctx, addr := testkit.Context(t), "file:"+filepath.Join(t.TempDir(), "job")
	process := func(rank, heals int, last func(*lbcomm.Manager)) error {
		m, err := lbcomm.Init(ctx, engine.Config{Rank: rank, Size: 2, Addr: addr, Token: "secret"})
		if err == nil {
			err = m.World().Barrier(ctx)
		}
		for ; err == nil && heals > 0; heals-- {
			assert.ErrorIs(t, m.World().Barrier(ctx), engine.ErrPeerLost)
			if m, err = m.Heal(ctx); err == nil {
				err = m.World().Barrier(ctx)
			}
		}
		if err == nil {
			last(m)
		}
		return errors.Join(err, m.Close())
	}
	leave := func(*lbcomm.Manager) {}
	restore := func(m *lbcomm.Manager) {
		assert.Equal(t, []int{0}, m.Replaced())
		err := Restore(ctx, m, replicaAt(0).state(0))
		assert.ErrorIs(t, err, ErrNoCopy)
		assert.ErrorContains(t, err, "rank 0 is new; rank 1 was not filled completely")
	}
	var first sync.WaitGroup
	first.Go(func() { assert.NoError(t, errors.Join(process(0, 1, leave), process(0, 0, restore))) })
	assert.NoError(t, errors.Join(process(1, 0, leave), process(1, 1, restore)))
	first.Wait()
}

func TestRestoreOfBadStates(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		r.refused(r.restore(State{"w": []any{dense(1, 1, 0), 7}[r.me]}, 0), engine.ErrInvalid, "on rank 1", "pass a pointer")
		r.refused(r.restore(State{"w": dense(2, 2+r.me, 0)}, 0), engine.ErrMismatch, `"w"`)
		r.refused(r.restoreFrom(State{"w": dense(2, 2, 0)}, State{"w": dense(2, 3, 0)}, 0), engine.ErrInvalid, "[2 3] in the old state")
		r.refused(r.restore(State{fmt.Sprint("random", r.me): new(uint64)}, 0), ErrNoCopy, `no rank holds "random0"`)
	})
	assert.ErrorIs(t, Restore(testkit.Context(t), nil, State{}), engine.ErrInvalid)
}

func TestRestoreAtTheStartOfAJob(t *testing.T) {
	require.NoError(t, lbcomm.RunLocal(testkit.Context(t), 2, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
		p := replicaAt(m.World().Rank())
		assert.NoError(t, Restore(ctx, m, p.state(0)))
		assert.ErrorIs(t, RestoreFrom(ctx, m, p.state(0), nil), ErrNoCopy)
		assert.Equal(t, replicaAt(m.World().Rank()), p)
		return nil
	}))
}

func TestRestoreTakesBoundedMemory(t *testing.T) {
	const n = 4 << 20
	onRanks(t, 2, func(r *rank) {
		w := matrix.NewDense[float64](1, n, nil)
		w.Set(0, n-1, float64(r.me))
		c := r.heal(0)
		c.chunkBytes = chunkBytes
		var before, after runtime.MemStats
		r.alone(func() { runtime.ReadMemStats(&before) })
		require.NoError(r, c.run(State{"w": w}, nil))
		r.alone(func() {
			runtime.ReadMemStats(&after)
			assert.Less(r, after.TotalAlloc-before.TotalAlloc, uint64(12<<20))
			assert.InDelta(r, 1, w.At(0, n-1), 0)
		})
	})
}
