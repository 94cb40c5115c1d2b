package optim_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// An outcome is what PyTorch has made of a recipe.
type outcome struct {
	Weights    [][]float64
	Norms      []float64
	StateNames []string
}

func trainInPyTorch(t *testing.T, shape mesh, steps int) (outcomes []outcome) {
	python := os.Getenv("LBCOMM_TEST_PYTHON")
	if python == "" {
		t.Skip("needs PyTorch: set LBCOMM_TEST_PYTHON")
	}
	problem := struct {
		Recipes       []recipe
		Weights       [][]float64
		Grads         [][][]float64
		Decays, Rates []float64
	}{Recipes: recipes, Weights: tabulate(small, initial)}
	for _, p := range small {
		problem.Decays = append(problem.Decays, p.decay)
	}
	for step := range steps {
		problem.Grads, problem.Rates = append(problem.Grads, shape.meanGradient(small, step)), append(problem.Rates, rate(step))
	}
	input, err := json.Marshal(problem)
	require.NoError(t, err)
	command := exec.CommandContext(testkit.Context(t), python, "testdata/optimizers.py")
	command.Stdin, command.Stderr = bytes.NewReader(input), t.Output()
	output, err := command.Output()
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(output, &outcomes))
	require.Len(t, outcomes, len(recipes))
	return outcomes
}

func matchesPyTorch[F float](r *rank, shape mesh, how recipe, want outcome) {
	m := newModel[F](r, shape, small)
	o := m.optimizer(how.config(true))
	for step, norm := range want.Norms {
		require.InEpsilon(r, norm, m.step(o, step).Norm, tolerance[F]())
	}
	m.requireWeights(want.Weights, tolerance[F]())
	require.ElementsMatch(r, slices.Concat(want.StateNames, []string{"step"}), slices.Collect(maps.Keys(o.CheckpointState())))
}

func TestTheFormulasArePyTorchs(t *testing.T) {
	shape := mesh{2, 1, 2}
	outcomes := trainInPyTorch(t, shape, 20)
	onHost(t, shape.size(), func(r *rank) {
		for i, how := range recipes {
			matchesPyTorch[float64](r, shape, how, outcomes[i])
			matchesPyTorch[float32](r, shape, how, outcomes[i])
		}
	})
}
