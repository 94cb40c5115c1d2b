package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/examples/internal/fashion"
	"github.com/lbcomm/lbcomm/examples/internal/nn"
	"github.com/lbcomm/lbcomm/internal/testing/launch"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
)

func TestMain(m *testing.M) { launch.Main(m, main) }

func TestCommand(t *testing.T) {
	output, err := launch.Job(t, 4, "-epochs", "5")
	require.NoError(t, err, output)
	assert.Contains(t, output, "2×2 grid; rank 0 holds 392×64 of the first layer's 784×128 weights")
	assert.GreaterOrEqual(t, launch.Accuracy(t, output), 0.76)
}

// serial is the model in plain gonum: weights and bias of each layer in turn.
type serial struct{ values, velocities []*mat.Dense }

func newSerial(widths ...int) (s serial) {
	random := rand.New(rand.NewPCG(1, 0))
	for i, out := range widths[1:] {
		in := widths[i]
		s.values = append(s.values, mat.NewDense(in, out, nn.InitialWeights[float64](random, in, out)), mat.NewDense(1, out, nil))
		s.velocities = append(s.velocities, mat.NewDense(in, out, nil), mat.NewDense(1, out, nil))
	}
	return s
}

func apply(rows, cols int, f func(i, j int) float64) *mat.Dense {
	m := mat.NewDense(rows, cols, nil)
	m.Apply(func(i, j int, _ float64) float64 { return f(i, j) }, m)
	return m
}

func product(a, b mat.Matrix) *mat.Dense {
	var c mat.Dense
	c.Mul(a, b)
	return &c
}

func (s serial) step(batch fashion.Set, rate float64) {
	n := batch.Len()
	ones := apply(n, 1, func(int, int) float64 { return 1 })
	x := apply(n, fashion.Pixels, func(i, j int) float64 { return float64(batch.Images[i*fashion.Pixels+j]) / 255 })
	var inputs []*mat.Dense
	var y *mat.Dense
	for k := 0; k < len(s.values); k += 2 {
		inputs = append(inputs, x)
		y = product(x, s.values[k])
		y.Add(y, product(ones, s.values[k+1]))
		x = apply(n, y.RawMatrix().Cols, func(i, j int) float64 { return max(y.At(i, j), 0) })
	}
	dy := apply(n, fashion.Classes, func(i, j int) float64 {
		p := math.Exp(y.At(i, j) - floats.LogSumExp(y.RawRowView(i)))
		if j == int(batch.Labels[i]) {
			p--
		}
		return p / float64(n)
	})
	for k := len(s.values) - 2; k >= 0; k -= 2 {
		x, dx := inputs[k/2], product(dy, s.values[k].T())
		for p, grad := range []*mat.Dense{product(x.T(), dy), product(ones.T(), dy)} {
			w, v := s.values[k+p], s.velocities[k+p]
			v.Apply(func(i, j int, old float64) float64 {
				return nn.Momentum*old + grad.At(i, j) + nn.WeightDecay*w.At(i, j)
			}, v)
			w.Apply(func(i, j int, old float64) float64 { return old - rate*v.At(i, j) }, w)
		}
		dy = apply(n, x.RawMatrix().Cols, func(i, j int) float64 {
			if x.At(i, j) > 0 {
				return dx.At(i, j)
			}
			return 0
		})
	}
}

func TestMatchesSerialGonum(t *testing.T) {
	const steps, rate = 20, 0.02
	set, _, err := fashion.Load("")
	require.NoError(t, err)
	// On six ranks, some hold no sample of these batches, or no column of the second layer.
	batches, hidden := set.Batches(steps, 5, 0, 1), []int{11, 5}
	want := newSerial(fashion.Pixels, hidden[0], hidden[1], fashion.Classes)
	for _, batch := range batches {
		want.step(batch, rate)
	}
	require.Greater(t, mat.Norm(want.values[1], 2), 1e-3, "the errors should reach the first layer")

	for _, shape := range testkit.Cases([][2]int{{1, 1}, {2, 3}}, [][2]int{{1, 2}, {2, 1}, {2, 2}, {1, 6}}...) {
		t.Run(fmt.Sprint(shape[0], "x", shape[1]), func(t *testing.T) {
			require.NoError(t, lbcomm.RunLocal(testkit.Context(t), shape[0]*shape[1], engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
				if err := m.SplitTrainers(ctx, 0, shape[0]); err != nil {
					return err
				}
				net, err := newModel[float64](m.TrainerGrid(), hidden...)
				if err != nil {
					return err
				}
				for _, batch := range batches {
					if _, err := net.step(ctx, batch, rate); err != nil {
						return err
					}
				}
				for k, l := range net {
					assert.Less(t, distance(l.weights.value, want.values[2*k]), 1e-9, "weights of layer %d", k)
					assert.Less(t, distance(l.bias.value, want.values[2*k+1]), 1e-9, "bias of layer %d", k)
				}
				return nil
			}))
		})
	}
}

// distance returns the largest difference among the elements that this rank holds.
func distance(got *matrix.Dist[float64], want *mat.Dense) (worst float64) {
	for i, row := range localRows(got) {
		for j, v := range row {
			worst = max(worst, math.Abs(v-want.At(i, got.GlobalCol(j))))
		}
	}
	return worst
}
