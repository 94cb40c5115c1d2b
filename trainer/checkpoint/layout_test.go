package checkpoint

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
)

var layouts = [][2]matrix.Axis{
	{matrix.Star, matrix.Star}, {matrix.Circ, matrix.Circ}, {matrix.MC, matrix.MR}, {matrix.MR, matrix.MC},
	{matrix.MC, matrix.Star}, {matrix.MR, matrix.Star}, {matrix.VC, matrix.Star}, {matrix.VR, matrix.Star},
	{matrix.Star, matrix.MC}, {matrix.Star, matrix.MR}, {matrix.Star, matrix.VC}, {matrix.Star, matrix.VR},
}

func randomLayout(random *rand.Rand) matrix.Layout {
	axes := layouts[random.IntN(len(layouts))]
	blocks := []int{1, 1, 2, 3, 5, 100}
	return matrix.Layout{Rows: axes[0].Block(blocks[random.IntN(len(blocks))]), Cols: axes[1].Block(blocks[random.IntN(len(blocks))])}
}

// A placer puts matrices on a job's ranks in ways that it draws at random, alike on all ranks.
type placer struct {
	*rank
	random *rand.Rand
	stream matrix.Stream  // nil without a device
	grids  [][]*grid.Grid // each inner list has one grid for each part of the job
	checks []func()
	frees  []func() error
}

func newPlacer(r *rank, seed uint64, onDevice bool) *placer {
	p := &placer{rank: r, random: rand.New(rand.NewPCG(seed, uint64(r.comm.Size())))}
	n := r.comm.Size()
	for height := 1; height <= n; height++ {
		if n%height == 0 {
			p.grids = append(p.grids, []*grid.Grid{r.grid(height)})
		}
	}
	if n > 2 { // two trainers, whose copies are dealt differently and have viewers
		ranks := p.random.Perm(n)
		first, err := grid.NewSubset(r.ctx, r.comm, ranks[:2], 0)
		require.NoError(r, err)
		second, err := grid.NewSubset(r.ctx, r.comm, ranks[2:], 0)
		require.NoError(r, err)
		p.grids = append(p.grids, []*grid.Grid{first}, []*grid.Grid{first, second})
	}
	if onDevice {
		d, err := gputest.Open(0)
		require.NoError(r, err)
		p.stream, err = d.NewStream()
		require.NoError(r, err)
		p.frees = append(p.frees, d.Close)
	}
	return p
}

// finish checks that all matrices hold what they should, and frees them.
func (p *placer) finish() {
	for _, check := range p.checks {
		check()
	}
	for i := range p.frees {
		assert.NoError(p, p.frees[len(p.frees)-1-i]())
	}
}

// place returns an entry for the matrix whose elements f gives. Unless filled, it holds zeros.
func place[T engine.Number](p *placer, rows, cols int, filled bool, f func(i, j int) T) any {
	var g *grid.Grid
	var layout matrix.Layout
	for _, candidate := range p.grids[p.random.IntN(len(p.grids))] {
		if l := randomLayout(p.random); g == nil || candidate.Member() {
			g, layout = candidate, l
		}
	}
	form, padding, onDevice := p.random.IntN(4), p.random.IntN(2), p.random.IntN(3) > 0
	if form == 0 {
		return memory(p, rows, cols, padding, onDevice, filled, f)
	}
	d, err := matrix.NewDist[T](g, rows, cols, layout)
	require.NoError(p, err)
	height, width := d.Local().Dims()
	local := func(i, j int) T { return f(d.GlobalRow(i), d.GlobalCol(j)) }
	if form == 1 && g.Member() {
		copies := d.RedundantComm()
		lo, hi := height*width*copies.Rank()/copies.Size(), height*width*(copies.Rank()+1)/copies.Size()
		return Shard(d, lo, memory(p, 1, hi-lo, padding, onDevice, filled, func(_, k int) T { return local((lo+k)/width, (lo+k)%width) }))
	}
	d, err = matrix.WrapDist(g, rows, cols, layout, memory(p, height, width, padding, onDevice, filled, local))
	require.NoError(p, err)
	return d
}

// memory returns a view into a matrix with further columns, which must stay zero.
func memory[T engine.Number](p *placer, rows, cols, padding int, onDevice, filled bool, f func(i, j int) T) *matrix.Dense[T] {
	want := matrix.NewDense[T](rows, cols+2*padding, nil)
	for i := range rows * cols {
		want.Set(i/cols, padding+i%cols, f(i/cols, i%cols))
	}
	var stream matrix.Stream
	if onDevice {
		stream = p.stream
	}
	m, err := matrix.NewDenseOn[T](stream, rows, cols+2*padding)
	require.NoError(p, err)
	p.frees = append(p.frees, m.Free)
	if filled {
		require.NoError(p, matrix.Copy(p.ctx, m, want))
	}
	p.checks = append(p.checks, func() {
		got := matrix.NewDense[T](rows, cols+2*padding, nil)
		require.NoError(p, matrix.Copy(p.ctx, got, m))
		assert.Equal(p, want, got)
	})
	return m.Slice(0, rows, padding, padding+cols)
}

type celsius float32

// state returns matrices of many shapes and types. Those to be loaded are of another float type at times.
func (p *placer) state(count int, filled bool) State {
	s := State{}
	shapes := rand.New(rand.NewPCG(1, 2))
	lengths := []int{0, 1, 1, 2, 3, 4, 6, 7, 12, 13, 29}
	for k := range count {
		rows, cols := lengths[shapes.IntN(len(lengths))], lengths[shapes.IntN(len(lengths))]
		number := func(i, j int) int { return 1 + (k+i*cols+j)%251 } // exact in every type
		name, kind := fmt.Sprint("m", k), k%8
		if kind < 4 && !filled {
			kind = p.random.IntN(4)
		}
		switch kind {
		case 0:
			s[name] = place(p, rows, cols, filled, func(i, j int) celsius { return celsius(number(i, j)) })
		case 1:
			s[name] = place(p, rows, cols, filled, func(i, j int) float64 { return float64(number(i, j)) })
		case 2:
			s[name] = place(p, rows, cols, filled, func(i, j int) engine.Float16 { return engine.ToFloat16(float32(number(i, j))) })
		case 3:
			s[name] = place(p, rows, cols, filled, func(i, j int) engine.BFloat16 { return engine.ToBFloat16(float32(number(i, j))) })
		case 4:
			s[name] = place(p, rows, cols, filled, func(i, j int) uint8 { return uint8(number(i, j)) })
		case 5:
			s[name] = place(p, rows, cols, filled, func(i, j int) complex128 { return complex(float64(i), float64(j+1)) })
		default:
			s[name] = place(p, rows, cols, filled, func(i, j int) float32 { return element(1, i, j) })
		}
	}
	return s
}

func testAnyLayoutLoadsAnyOther(t *testing.T, onDevice bool, count int, jobs [][2]int) {
	for seed, sizes := range jobs {
		dir := t.TempDir()
		onRanks(t, sizes[0], func(r *rank) {
			p := newPlacer(r, uint64(2*seed), onDevice)
			defer p.finish()
			require.NoError(r, r.save(dir, p.state(count, true)))
		})
		onRanks(t, sizes[1], func(r *rank) {
			p := newPlacer(r, uint64(2*seed+1), onDevice)
			defer p.finish()
			require.NoError(r, r.load(dir, p.state(count, false)))
		})
	}
}

func TestAnyLayoutLoadsAnyOther(t *testing.T) {
	t.Parallel()
	testAnyLayoutLoadsAnyOther(t, false, 120, testkit.Cases([][2]int{{1, 7}, {4, 1}, {6, 4}}, [2]int{7, 6}, [2]int{2, 3}, [2]int{8, 2}))
}

func TestOnTheFakeGPU(t *testing.T) {
	gputest.UseFake(t)
	testAnyLayoutLoadsAnyOther(t, true, 40, testkit.Cases([][2]int{{4, 3}}, [2]int{1, 1}))
}

func TestOnAGPU(t *testing.T) {
	gputest.NeedGPU(t)
	testAnyLayoutLoadsAnyOther(t, true, 80, [][2]int{{4, 3}, {1, 1}})
}
