package kfac_test

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/kfac"
)

// torchMatrix is a matrix as a list of rows.
type torchMatrix [][]float64

func (m torchMatrix) dense() *matrix.Dense[float64] {
	return matrix.NewDense(len(m), len(m[0]), slices.Concat(m...))
}

func (m torchMatrix) assertEquals(t *testing.T, got *matrix.Dense[float64], name string, layer int) {
	rows, cols := got.Dims()
	if assert.Equal(t, [2]int{len(m), len(m[0])}, [2]int{rows, cols}, "%s of layer %d", name, layer) {
		data, _ := got.Raw()
		assert.InDeltaSlice(t, slices.Concat(m...), data, 1e-12, "%s of layer %d", name, layer)
	}
}

// torchNetwork is what PyTorch has found in two convolutions and a dense layer.
type torchNetwork struct {
	Layers []struct {
		Inputs, Outputs, Positions int
		HasBias                    bool
		A, G                       torchMatrix
	}
	Shares [][]struct{ Inputs, Errors torchMatrix } // by rank and layer
}

func runInPyTorch(t *testing.T, samplesOfRanks ...string) (n torchNetwork) {
	python := os.Getenv("LBCOMM_TEST_PYTHON")
	if python == "" {
		t.Skip("needs PyTorch: set LBCOMM_TEST_PYTHON")
	}
	command := exec.CommandContext(testkit.Context(t), python, append([]string{"testdata/conv_factors.py"}, samplesOfRanks...)...)
	command.Stderr = t.Output()
	output, err := command.Output()
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(output, &n))
	require.Len(t, n.Layers, 3)
	return n
}

func (n torchNetwork) layers() (layers []kfac.Layer[float64]) {
	zeros := func(rows, cols int) *matrix.Dense[float64] { return matrix.NewDense[float64](rows, cols, nil) }
	for i, l := range n.Layers {
		layers = append(layers, kfac.Layer[float64]{Weights: zeros(l.Inputs, l.Outputs), WeightGrad: zeros(l.Inputs, l.Outputs)})
		if l.HasBias {
			layers[i].Bias, layers[i].BiasGrad = zeros(1, l.Outputs), zeros(1, l.Outputs)
		}
	}
	return layers
}

func (n torchNetwork) passes(rank int) kfac.Passes[float64] {
	return func(context.Context) (samples []kfac.Samples[float64], _ error) {
		for i, s := range n.Shares[rank] {
			samples = append(samples, kfac.Samples[float64]{Inputs: s.Inputs.dense(), Errors: s.Errors.dense(), Positions: n.Layers[i].Positions})
		}
		return samples, nil
	}
}

func TestConvolutionFactorsMatchPyTorchsPerSampleGradients(t *testing.T) {
	network := runInPyTorch(t, "2", "5")
	for _, mode := range modes([2]int{2, 0}, [2]int{2, 2}) {
		t.Run(mode.String(), func(t *testing.T) {
			mode.run(t, func(ctx context.Context, m *lbcomm.Manager) error {
				p, err := kfac.New(ctx, m, network.layers(), kfac.Config{})
				if err != nil {
					return err
				}
				defer p.Close(ctx)
				if err := p.Step(ctx, 1, network.passes(m.Trainer().Rank())); err != nil {
					return err
				}
				if m.GridType() == lbcomm.PrimaryGrid { // it has no factors
					return p.Close(ctx)
				}
				for i, want := range network.Layers {
					a, g, err := p.Factors(ctx, i)
					if err != nil {
						return err
					}
					want.A.assertEquals(t, a, "A", i)
					want.G.assertEquals(t, g, "G", i)
				}
				return p.Close(ctx)
			})
		})
	}
}
