package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/mat"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer"
	"github.com/lbcomm/lbcomm/trainer/pipeline"
)

// A model is a product of matrices, with half its outputs' squared norm as the loss. Its
// numbers are small integers, so results are exact in any order of summation.
type model struct {
	data    *mat.Dense
	weights []*mat.Dense
}

const dataRows = 12

func newModel(widths ...int) model {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func(rows, cols int) *mat.Dense {
		m := mat.NewDense(rows, cols, nil)
		m.Apply(func(int, int, float64) float64 { return float64(random.IntN(5) - 2) }, m)
		return m
	}
	m := model{data: draw(dataRows, widths[0])}
	for i, out := range widths[1:] {
		m.weights = append(m.weights, draw(widths[i], out))
	}
	return m
}

func product(a, b mat.Matrix) *mat.Dense {
	var c mat.Dense
	c.Mul(a, b)
	return &c
}

// serial returns the outputs, and one layer's gradient, on the first rows of the data.
func (m model) serial(rows, layer int) (outputs, grad *mat.Dense) {
	values := []*mat.Dense{m.data.Slice(0, rows, 0, m.data.RawMatrix().Cols).(*mat.Dense)}
	for i, w := range m.weights {
		values = append(values, product(values[i], w))
	}
	outputs = values[len(m.weights)]
	dy := outputs
	for _, w := range slices.Backward(m.weights[layer+1:]) {
		dy = product(dy, w.T())
	}
	return outputs, product(values[layer].T(), dy)
}

// A stage is one layer of a model.
type stage struct {
	t             *testing.T
	in, out       int
	data, outputs *dense // of the whole batch, on the first stage and the last
	weights, grad *dense
	saved         []*dense // the inputs, by slot
	owned         []*dense
	tensor        *engine.Comm // if set, its ranks' weights add up to the layer's
}

func newStage(ctx context.Context, t *testing.T, s matrix.Stream, data, weights *mat.Dense, slots int) *stage {
	st := &stage{t: t}
	st.in, st.out = weights.Dims()
	place := func(values *mat.Dense) *dense {
		rows, cols := values.Dims()
		m, err := matrix.NewDenseOn[float64](s, rows, cols)
		assert.NoError(t, errors.Join(err, matrix.Copy(ctx, m, matrix.FromGonum(values))))
		st.owned = append(st.owned, m)
		return m
	}
	st.data, st.outputs = place(data), place(mat.NewDense(dataRows, st.out, nil))
	st.weights, st.grad = place(weights), place(mat.NewDense(st.in, st.out, nil))
	for range slots {
		st.saved = append(st.saved, place(mat.NewDense(dataRows, st.in, nil)))
	}
	return st
}

func (st *stage) free() {
	for _, m := range st.owned {
		assert.NoError(st.t, m.Free())
	}
}

// rowsOf returns given, or where the Pipeline gives none, the micro-batch's rows of batch.
func rowsOf(given, batch *dense, b microBatch) *dense {
	if given != nil {
		return given
	}
	_, cols := batch.Dims()
	return batch.Slice(b.Offset, b.Offset+b.Rows, 0, cols)
}

func (st *stage) multiply(ctx context.Context, dst, src *dense, transpose blas.Transpose) error {
	err := matrix.LocalGemm(blas.NoTrans, transpose, 1, src, st.weights, 0, dst)
	if err != nil || st.tensor == nil {
		return err
	}
	return matrix.AllReduce(ctx, st.tensor, dst, engine.Sum)
}

func (st *stage) forward(ctx context.Context, b microBatch) error {
	x := rowsOf(b.Input, st.data, b)
	return errors.Join(
		matrix.Copy(ctx, st.saved[b.Slot].Slice(0, b.Rows, 0, st.in), x),
		st.multiply(ctx, rowsOf(b.Output, st.outputs, b), x, blas.NoTrans))
}

// backward takes half of the gradient from its slot and half from Input, so both must have lasted.
func (st *stage) backward(ctx context.Context, b microBatch) error {
	dy := rowsOf(b.OutputGrad, st.outputs, b)
	err := errors.Join(
		matrix.LocalGemm(blas.Trans, blas.NoTrans, 0.5, st.saved[b.Slot].Slice(0, b.Rows, 0, st.in), dy, float64(min(b.Index, 1)), st.grad),
		matrix.LocalGemm(blas.Trans, blas.NoTrans, 0.5, rowsOf(b.Input, st.data, b), dy, 1, st.grad))
	if err != nil || b.InputGrad == nil {
		return err
	}
	return st.multiply(ctx, b.InputGrad, dy, blas.Trans)
}

// assertStartsWith checks the first rows of got.
func assertStartsWith(ctx context.Context, t *testing.T, want *mat.Dense, got *dense, about ...any) {
	t.Helper()
	rows, cols := want.Dims()
	host := matrix.NewDense[float64](rows, cols, nil)
	assert.NoError(t, matrix.Copy(ctx, host, got.Slice(0, rows, 0, cols)))
	assert.True(t, mat.Equal(want, matrix.ToGonum(host)), fmt.Sprint(about...))
}

func sum(rows []int) (total int) {
	for _, n := range rows {
		total += n
	}
	return total
}

// matchSerialCode trains and evaluates a model that has one layer for each rank.
func matchSerialCode(widths ...int) rankFunc {
	m := newModel(widths...)
	return func(ctx context.Context, t *testing.T, c *engine.Comm, s matrix.Stream) (err error) {
		me := c.Rank()
		for _, schedule := range schedules {
			cfg := pipeline.Config{Schedule: schedule, InputCols: widths[me], OutputCols: widths[me+1], Stream: s}
			err = errors.Join(err, with(ctx, c, cfg, func(p *pipeline.Pipeline[float64]) error {
				st := newStage(ctx, t, s, m.data, m.weights[me], p.Slots(9))
				defer st.free()
				for _, rows := range [][]int{{1}, {2, 1}, {1, 0, 3, 1, 2, 1, 1, 2, 1}, {4, 1, 1}} {
					outputs, grad := m.serial(sum(rows), me)
					assert.NoError(t, p.Forward(ctx, rows, st.forward))
					if me == c.Size()-1 {
						assertStartsWith(ctx, t, outputs, st.outputs, "outputs of ", rows)
					}
					assert.NoError(t, p.Train(ctx, rows, st.forward, st.backward))
					assertStartsWith(ctx, t, grad, st.grad, schedule, " on ", rows, " at stage ", me)
				}
				return errors.Join(p.Train(ctx, nil, st.forward, st.backward), p.Forward(ctx, nil, st.forward))
			}))
		}
		return err
	}
}

func TestRunsMatchSerialCode(t *testing.T) {
	for _, widths := range testkit.Cases([][]int{{3, 2}, {2, wide, 1}, {3, 5, 1, 4}}, []int{2, 3, 4, 2, 5, 3, 2, 3}) {
		t.Run(fmt.Sprint(widths), func(t *testing.T) { everywhere(t, len(widths)-1, matchSerialCode(widths...)) })
	}
}

func TestStagesOnSeveralGPUsAndNodes(t *testing.T) {
	for _, backend := range testkit.Cases([]string{""}, "nccl") {
		gputest.UseFake(t)
		rank := matchSerialCode(3, 5, 2, 4)
		gputest.Goroutines(t, engine.Config{GPUBackend: backend}, []gputest.Place{{}, {Ordinal: 1}, {Node: 1, Ordinal: 2}}, func(r *gputest.Rank) {
			assert.NoError(t, rank(r.Ctx, t, r.Comm, r.Stream))
		})
	}
}

// The two replicas have different micro-batches.
func TestWithTensorAndDataParallelism(t *testing.T) {
	widths, batches := []int{3, 4, 2}, [][]int{{3, 2, 1}, {1, 1}}
	m := newModel(widths...)
	everywhere(t, 8, func(ctx context.Context, t *testing.T, c *engine.Comm, s matrix.Stream) error {
		var axes [3]*engine.Comm
		for bit := range axes {
			axis, err := along(ctx, c, bit)
			if err != nil {
				return err
			}
			defer axis.Close()
			axes[bit] = axis
		}
		tensor, stages, data := axes[0], axes[1], axes[2]
		me, rows := stages.Rank(), batches[data.Rank()]
		cfg := pipeline.Config{InputCols: widths[me], OutputCols: widths[me+1], Stream: s, Stages: stages, Replica: data.Rank()}
		return with(ctx, c, cfg, func(p *pipeline.Pipeline[float64]) error {
			shard := mat.DenseCopyOf(m.weights[me])
			shard.Apply(func(i, _ int, w float64) float64 { return w * float64((i+tensor.Rank())%2) }, shard)
			st := newStage(ctx, t, s, mat.DenseCopyOf(m.data.Slice(data.Rank()*sum(batches[0]), dataRows, 0, widths[0])), shard, p.Slots(len(rows)))
			defer st.free()
			st.tensor = tensor
			sync, err := trainer.NewSynchronizer(ctx, data, []*dense{st.grad}, trainer.SyncConfig{})
			if err != nil {
				return err
			}
			_, err = sync.Begin(ctx, 1)
			assert.NoError(t, err)
			assert.NoError(t, p.Train(ctx, rows, st.forward, func(ctx context.Context, b microBatch) error {
				if err := st.backward(ctx, b); err != nil || !b.Last {
					return err
				}
				return sync.Ready(st.grad)
			}))
			assert.NoError(t, sync.Wait())
			_, grad := m.serial(sum(batches[0])+sum(batches[1]), me)
			grad.Scale(0.5, grad)
			assertStartsWith(ctx, t, grad, st.grad, "rank ", c.Rank())
			return sync.Close()
		})
	})
}
