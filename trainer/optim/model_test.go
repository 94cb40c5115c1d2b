package optim_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/optim"
)

func TestMain(m *testing.M) { testkit.Main(m) }

type float interface{ float32 | float64 }

// A rank is one rank of a test, on the host or on a device.
type rank struct {
	require.TestingT
	ctx     context.Context
	comm    *engine.Comm
	stream  matrix.Stream
	cleanup func(func() error)
}

// hostT ends only its rank's goroutine when a requirement fails, and wakes the other ranks.
type hostT struct {
	*testing.T
	comm *engine.Comm
}

func (t hostT) FailNow() {
	t.comm.Abort(nil)
	runtime.Goexit()
}

func onHost(t *testing.T, n int, test func(*rank)) {
	t.Helper()
	onHostWith(t, engine.Config{Reproducible: true}, n, test)
}

func onHostWith(t *testing.T, cfg engine.Config, n int, test func(*rank)) {
	t.Helper()
	require.NoError(t, engine.RunLocal(testkit.Context(t), n, cfg, func(ctx context.Context, c *engine.Comm) error {
		var cleanups []func() error
		var running sync.WaitGroup
		running.Go(func() { test(&rank{hostT{t, c}, ctx, c, nil, func(f func() error) { cleanups = append(cleanups, f) }}) })
		running.Wait()
		err := c.Barrier(ctx)
		for _, cleanup := range cleanups {
			err = errors.Join(err, cleanup())
		}
		return err
	}))
}

// onDevices runs n ranks that share the fake GPU, and then the real one.
func onDevices(t *testing.T, n int, test func(*rank)) {
	for name, prepare := range map[string]func(testing.TB){"fake": func(t testing.TB) { gputest.UseFake(t) }, "GPU": gputest.NeedGPU} {
		t.Run(name, func(t *testing.T) {
			prepare(t)
			gputest.Goroutines(t, engine.Config{Reproducible: true}, make([]gputest.Place, n), func(r *gputest.Rank) {
				test(&rank{r, r.Ctx, r.Comm, r.Stream, r.Cleanup})
				require.NoError(r, r.Comm.Barrier(r.Ctx))
			})
		})
	}
}

func everywhere(t *testing.T, n int, test func(*rank)) {
	t.Run("host", func(t *testing.T) { onHost(t, n, test) })
	onDevices(t, n, test)
}

// A spec describes a parameter of a test's model.
type spec struct {
	rows, cols int
	layout     *matrix.Layout // nil for a Dense
	padding    int            // columns beyond the gradient's, and twice that beyond the value's
	decay      float64
}

var (
	byRows    = &matrix.Layout{Rows: matrix.VC, Cols: matrix.Star}
	byColumns = &matrix.Layout{Rows: matrix.Star, Cols: matrix.VR}
	onRoot    = &matrix.Layout{Rows: matrix.Circ, Cols: matrix.Circ}

	small = []spec{
		{9, 13, byRows, 0, 0.1}, {1, 37, nil, 0, 0}, {11, 7, nil, 2, 0.3}, {6, 10, byColumns, 1, 0.1},
		{1, 1, byRows, 0, 0.2}, {0, 4, nil, 0, 0}, {5, 3, &matrix.Layout{}, 0, 0}, {4, 5, onRoot, 0, 0.1},
		{8, 9, &matrix.Layout{Rows: matrix.MC, Cols: matrix.Star}, 0, 0}, {10, 3, &matrix.Layout{Rows: matrix.VC.Block(4), Cols: matrix.Star}, 1, 0.1},
	}
	// In float64 on the host, two of these travel alone, and the others fill more than a bucket.
	large = []spec{
		{3, 5, nil, 0, 0}, {257, 129, nil, 0, 0.1}, {129, 257, nil, 1, 0},
		{30, 999, nil, 0, 0}, {30, 999, nil, 0, 0}, {30, 999, nil, 0, 0}, {30, 999, nil, 0, 0}, {30, 999, nil, 0, 0},
	}
)

// noise is a number from −1 to 1 that depends on its arguments alone. A float32 holds it exactly.
func noise(stream, param, element int) float64 {
	return float64(rand.NewPCG(uint64(stream)<<32|uint64(param), uint64(element)).Uint64()>>44)/(1<<19) - 1
}

func initial(param, element int) float64 { return noise(0, param, element) }

// gradient is that of a data-parallel rank's samples. Step 1's is too small to be clipped.
func gradient(step, dataRank, param, element int) float64 {
	if step == 1 {
		return noise(1+dataRank, param, element) / 4096
	}
	return noise(100*(step+1)+dataRank, param, element)
}

func rate(step int) float64 { return 0.05 / float64(1+step) }

// A mesh is the numbers of data-parallel, pipeline and tensor-parallel ranks.
type mesh struct{ data, stages, tensor int }

func (m mesh) size() int { return m.data * m.stages * m.tensor }

// samples are unequal, and the third rank has none.
func (mesh) samples(dataRank int) int { return []int{3, 1, 0, 5}[dataRank%4] }

// A model is one rank's share of the parameters, which the stages take in turn.
type model[F float] struct {
	*rank
	mesh
	data   *engine.Comm
	params []optim.Param[F]
	index  []int // of their specs
	frames []*matrix.Dense[F]
}

func newModel[F float](r *rank, shape mesh, specs []spec) *model[F] {
	ranks, err := grid.NewMesh(r.ctx, r.comm, grid.Dim{Name: "data", Size: shape.data}, grid.Dim{Name: "stage", Size: shape.stages}, grid.Dim{Name: "tensor", Size: shape.tensor})
	require.NoError(r, err)
	r.cleanup(ranks.Close)
	g, err := grid.New(r.ctx, ranks.Comm("tensor"), 0)
	require.NoError(r, err)
	r.cleanup(g.Close)
	m := &model[F]{rank: r, mesh: shape, data: ranks.Comm("data")}
	for i, p := range specs {
		if i%shape.stages == ranks.Comm("stage").Rank() {
			m.add(g, i, p)
		}
	}
	return m
}

// add gives this rank its part of parameter i.
func (m *model[F]) add(g *grid.Grid, i int, p spec) {
	param := optim.Param[F]{Name: fmt.Sprint("w", i), Value: m.newMatrix(g, p, 2*p.padding), Grad: m.newMatrix(g, p, p.padding), WeightDecay: p.decay}
	m.params, m.index = append(m.params, param), append(m.index, i)
	m.fill(param.Value, func(element int) float64 { return initial(i, element) })
}

func (m *model[F]) newMatrix(g *grid.Grid, p spec, padding int) matrix.Matrix[F] {
	rows, cols := p.rows, p.cols
	if p.layout != nil {
		like, err := matrix.NewDist[F](g, rows, cols, *p.layout)
		require.NoError(m, err)
		rows, cols = like.Local().Dims()
	}
	frame, err := matrix.NewDenseOn[F](m.stream, rows, cols+padding)
	require.NoError(m, err)
	m.cleanup(frame.Free)
	m.frames = append(m.frames, frame.Slice(0, rows, cols, cols+padding))
	if p.layout == nil {
		return frame.Slice(0, rows, 0, cols)
	}
	d, err := matrix.WrapDist(g, p.rows, p.cols, *p.layout, frame.Slice(0, rows, 0, cols))
	require.NoError(m, err)
	return d
}

// elementsOf returns the number in the whole matrix of each local element.
func elementsOf[F float](x matrix.Matrix[F]) (elements []int) {
	rows, cols := x.Local().Dims()
	for k := range rows * cols {
		if d, ok := x.(*matrix.Dist[F]); ok {
			_, width := d.Dims()
			k = d.GlobalRow(k/cols)*width + d.GlobalCol(k%cols)
		}
		elements = append(elements, k)
	}
	return elements
}

func (m *model[F]) fill(x matrix.Matrix[F], f func(element int) float64) {
	var values []F
	for _, element := range elementsOf(x) {
		values = append(values, F(f(element)))
	}
	rows, cols := x.Local().Dims()
	require.NoError(m, matrix.Copy(m.ctx, x.Local(), matrix.NewDense(rows, cols, values)))
}

func (m *model[F]) read(x matrix.Matrix[F]) []F {
	rows, cols := x.Local().Dims()
	values := make([]F, rows*cols)
	require.NoError(m, matrix.Copy(m.ctx, matrix.NewDense(rows, cols, values), x.Local()))
	return values
}

func (m *model[F]) weights() (all [][]F) {
	for _, p := range m.params {
		all = append(all, m.read(p.Value))
	}
	return all
}

func (m *model[F]) optimizer(cfg optim.Config) *optim.Optimizer[F] {
	cfg.Data = m.data
	o, err := optim.New(m.ctx, m.comm, m.params, cfg)
	require.NoError(m, err)
	m.cleanup(o.Close)
	return o
}

// backward sets the gradients, and returns this rank's samples. Without any, they are NaN.
func (m *model[F]) backward(step int) (samples int) {
	dataRank := m.data.Rank()
	samples = m.samples(dataRank)
	for i, p := range m.params {
		m.fill(p.Grad, func(element int) float64 {
			if samples == 0 {
				return math.NaN()
			}
			return gradient(step, dataRank, m.index[i], element)
		})
	}
	return samples
}

func (m *model[F]) step(o *optim.Optimizer[F], step int) optim.Result {
	result, err := o.Step(m.ctx, rate(step), m.backward(step))
	require.NoError(m, err)
	return result
}

// requireWeights compares the local parts with whole matrices, and checks that the padding is untouched.
func (m *model[F]) requireWeights(want [][]float64, tolerance float64) {
	for i, p := range m.params {
		got := m.read(p.Value)
		for k, element := range elementsOf(p.Value) {
			if w := want[m.index[i]][element]; !(math.Abs(float64(got[k])-w) <= tolerance) {
				require.Failf(m, "wrong weight", "element %d of %s is %v, not %v", element, p.Name, got[k], w)
			}
		}
	}
	for _, padding := range m.frames {
		got := m.read(padding)
		require.Equal(m, make([]F, len(got)), got)
	}
}

func tolerance[F float]() float64 {
	if _, single := any(F(0)).(float32); single {
		return 1e-5
	}
	return 1e-12
}

// A recipe is a method and its clipping, in a form that the references can read.
type recipe struct {
	AdamW                      bool
	Beta1, Beta2, Eps, MaxNorm float64
}

var (
	adamW   = recipe{true, 0.9, 0.95, 1e-4, 1}
	recipes = []recipe{adamW, {Beta1: 0.9, MaxNorm: 2}, {}, {true, 0, 0.999, 1e-3, 0}}
)

func (r recipe) config(shard bool) optim.Config {
	if r.AdamW {
		return optim.Config{Method: optim.AdamW(r.Beta1, r.Beta2, r.Eps), MaxNorm: r.MaxNorm, Shard: shard}
	}
	return optim.Config{Method: optim.SGD(r.Beta1), MaxNorm: r.MaxNorm, Shard: shard}
}

func tabulate(specs []spec, f func(param, element int) float64) [][]float64 {
	all := make([][]float64, len(specs))
	for i, p := range specs {
		all[i] = make([]float64, p.rows*p.cols)
		for k := range all[i] {
			all[i][k] = f(i, k)
		}
	}
	return all
}

func (m mesh) meanGradient(specs []spec, step int) [][]float64 {
	return tabulate(specs, func(param, element int) (sum float64) {
		total := 0
		for dataRank := range m.data {
			sum += float64(m.samples(dataRank)) * gradient(step, dataRank, param, element)
			total += m.samples(dataRank)
		}
		return sum / float64(total)
	})
}

// serial trains whole matrices by the textbook's formulas. It returns the weights, and each step's norm.
func (r recipe) serial(shape mesh, specs []spec, steps int) (weights [][]float64, norms []float64) {
	zero := func(_, _ int) float64 { return 0 }
	weights, m, v := tabulate(specs, initial), tabulate(specs, zero), tabulate(specs, zero)
	for step := range steps {
		grads, squares, clip := shape.meanGradient(specs, step), 0.0, 1.0
		for _, grad := range grads {
			for _, g := range grad {
				squares += g * g
			}
		}
		norms = append(norms, math.Sqrt(squares))
		if r.MaxNorm > 0 {
			clip = min(1, r.MaxNorm/(norms[step]+1e-6))
		}
		bias1, bias2 := 1-math.Pow(r.Beta1, float64(step+1)), 1-math.Pow(r.Beta2, float64(step+1))
		for i, p := range weights {
			for k := range p {
				g, decay := clip*grads[i][k], specs[i].decay*p[k]
				if r.AdamW {
					m[i][k], v[i][k] = r.Beta1*m[i][k]+(1-r.Beta1)*g, r.Beta2*v[i][k]+(1-r.Beta2)*g*g
					p[k] -= rate(step) * (decay + m[i][k]/bias1/(math.Sqrt(v[i][k]/bias2)+r.Eps))
				} else {
					m[i][k] = r.Beta1*m[i][k] + g + decay
					p[k] -= rate(step) * m[i][k]
				}
			}
		}
	}
	return weights, norms
}
