package checkpoint

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
)

// counting returns the matrix of 1, 2, 3 and so on, times factor.
func counting[T engine.Number](rows, cols int, factor float32, convert func(float32) T) *matrix.Dense[T] {
	data := make([]T, rows*cols)
	for i := range data {
		data[i] = convert(float32(i+1) * factor)
	}
	return matrix.NewDense(rows, cols, data)
}

func as[T int8 | int64 | float32 | float64](x float32) T { return T(x) }

func countingComplex(factor float32) *matrix.Dense[complex64] {
	return matrix.NewDense(1, 2, []complex64{complex(factor, 2*factor), complex(3*factor, 4*factor)})
}

// sample is what testdata/v1 holds if factor is 1, and a state to load that into if it is 0.
func sample(factor float32) State {
	p := &struct {
		Progress progress
		Notes    map[string]any
		Done     [2]bool
	}{}
	if factor != 0 {
		p.Progress, p.Notes, p.Done = someProgress(), map[string]any{"a": 1, "b": []any{"x", 2.5, nil}}, [2]bool{true}
	}
	return State{
		"layer":    State{"weight": counting(5, 3, factor, as[float32]), "bias": counting(1, 5, factor, as[float64])},
		"half":     counting(3, 1, factor, engine.ToFloat16),
		"brain":    counting(1, 3, factor, engine.ToBFloat16),
		"bytes":    counting(3, 3, factor, as[int8]),
		"empty":    counting(0, 4, factor, as[float32]),
		"complex":  countingComplex(factor),
		"opt":      &counter{7 * int(factor)},
		"progress": p,
	}
}

// Every release must load testdata/v1, so it is never written again.
func TestVersion1(t *testing.T) {
	onRanks(t, 3, func(r *rank) {
		s := sample(0)
		require.NoError(r, Load(r.ctx, r.comm, filepath.Join("testdata", "v1"), s))
		assert.Equal(r, sample(1), s)
	})
}

func TestPyTorch(t *testing.T) {
	python := os.Getenv("LBCOMM_TEST_PYTHON")
	if python == "" {
		t.Skip("needs PyTorch and safetensors: set LBCOMM_TEST_PYTHON")
	}
	ours, theirs := t.TempDir(), t.TempDir()
	onRanks(t, 2, func(r *rank) { require.NoError(r, Save(r.ctx, r.comm, ours, sample(1))) })
	output, err := exec.CommandContext(testkit.Context(t), python, filepath.Join("testdata", "interop.py"), ours, theirs).CombinedOutput()
	require.NoError(t, err, "%s", output)

	state := func(r *rank, factor float32) State {
		kernel, err := matrix.NewDist[float64](r.grid(0), 4, 18, byCols)
		require.NoError(r, err)
		require.NoError(r, kernel.Fill(func(i, j int) float64 { return float64(factor) * float64(18*i+j+1) }))
		return State{
			"f16": counting(5, 3, factor, as[float32]), "bf16": counting(1, 7, factor, engine.ToFloat16), "f32": kernel,
			"f64": &factor, "i64": counting(2, 2, factor, as[int64]), "c64": countingComplex(factor),
		}
	}
	onRanks(t, 3, func(r *rank) {
		for _, path := range []string{"single", "single/model.safetensors", "snapshots/main"} {
			got, want := state(r, 0), state(r, 1)
			require.NoError(r, Load(r.ctx, r.comm, filepath.Join(theirs, path), got))
			got["f32"], want["f32"] = localOf(got["f32"]), localOf(want["f32"])
			assert.Equal(r, want, got, path)
		}
		r.refused(r.load(filepath.Join(theirs, "single"), State{"bf16": dense(7, 1, 0)}), engine.ErrInvalid, "shape [7]")
	})
}
