package ops

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/internal/testing/cudaemu"
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// chain is a model made of all operations, in the order of Processor's methods.
type chain struct {
	sequences, heads int
	Heads
	tokens, targets []int32
	params          map[string][]float64
}

const (
	vocabulary = 5
	lossWeight = 0.5
	// Gradients of parameters start from this, and all else that is written from NaN.
	earlierGrad = 0.25
)

func newChain(sequences, context, heads, size int) chain {
	random := rand.New(rand.NewPCG(1, 2))
	c := chain{sequences: sequences, heads: heads, Heads: Heads{size, context}, params: map[string][]float64{}}
	for range sequences * context {
		c.tokens, c.targets = append(c.tokens, random.Int32N(vocabulary)), append(c.targets, random.Int32N(int32(heads*size)))
	}
	draw := func(name string, rows int) {
		for range rows * 3 * heads * size {
			c.params[name] = append(c.params[name], random.NormFloat64())
		}
	}
	draw("table", vocabulary)
	draw("positions", context)
	draw("weight", 1)
	draw("bias", 1)
	return c
}

func upload[T engine.Number](t *testing.T, s matrix.Stream, rows, cols int, data []T) *matrix.Dense[T] {
	m, err := matrix.NewDenseOn[T](s, rows, cols)
	require.NoError(t, err)
	require.NoError(t, matrix.Copy(t.Context(), m, matrix.NewDense(rows, cols, data)))
	return m
}

// run goes forward and backward, and returns every matrix by name.
func run[F Float](t *testing.T, p Processor[F], c chain) map[string][]float64 {
	m := map[string]*matrix.Dense[F]{}
	add := func(rows, cols int, fill float64, names ...string) {
		for _, name := range names {
			data := slices.Repeat([]F{F(fill)}, rows*cols)
			for i, v := range c.params[name] {
				data[i] = F(v)
			}
			m[name] = upload(t, p.Stream(), rows, cols, data)
		}
	}
	rows, width, nan := c.sequences*c.Context, 3*c.heads*c.Size, math.NaN()
	add(vocabulary, width, earlierGrad, "table", "dtable")
	add(c.Context, width, earlierGrad, "positions", "dpositions")
	add(1, width, earlierGrad, "weight", "dweight", "bias", "dbias")
	add(rows, width, nan, "x", "normed", "qkv", "dx")
	add(rows, 2, nan, "stats")
	add(rows, c.heads*c.Context, nan, "probs")
	add(rows, width/3, nan, "logits")
	add(c.sequences, c.Context, nan, "losses")
	tokens, targets := upload(t, p.Stream(), c.sequences, c.Context, c.tokens), upload(t, p.Stream(), c.sequences, c.Context, c.targets)

	require.NoError(t, cmp.Or(
		p.Embed(m["x"], m["table"], m["positions"], tokens),
		p.LayerNorm(m["normed"], m["stats"], m["x"], m["weight"], m["bias"]),
		p.GELU(m["qkv"], m["normed"]),
		p.Attention(m["logits"], m["probs"], m["qkv"], c.Heads),
		p.CrossEntropy(m["losses"], m["logits"], targets, lossWeight),
		p.AttentionGrad(m["dx"], m["probs"], m["qkv"], m["logits"], c.Heads),
		p.GELUGrad(m["dx"], m["normed"], m["dx"]),
		p.LayerNormGrad(m["dx"], m["dweight"], m["dbias"], m["stats"], m["x"], m["weight"], m["dx"]),
		p.EmbedGrad(m["dtable"], m["dpositions"], m["dx"], tokens)))

	delete(m, "probs") // which AttentionGrad has used as it likes
	results := map[string][]float64{}
	for name, result := range m {
		rows, cols := result.Dims()
		onHost := matrix.NewDense[F](rows, cols, nil)
		require.NoError(t, matrix.Copy(testkit.Context(t), onHost, result))
		for _, v := range flat(onHost) {
			results[name] = append(results[name], float64(v))
		}
	}
	return results
}

func TestGradientsMatchFiniteDifferences(t *testing.T) {
	for _, c := range testkit.Cases([]chain{newChain(2, 4, 2, 3)}, newChain(1, band+2, 1, 2)) {
		checkGradients(t, c)
	}
}

func checkGradients(t *testing.T, c chain) {
	const step = 1e-6
	results := run(t, OnHost[float64](), c)
	for name, values := range c.params {
		for i, v := range values {
			loss := func(value float64) float64 {
				values[i] = value
				defer func() { values[i] = v }()
				return lossWeight * floats.Sum(run(t, OnHost[float64](), c)["losses"])
			}
			assert.InDelta(t, (loss(v+step)-loss(v-step))/(2*step), results["d"+name][i]-earlierGrad, 1e-6, "%s[%d]", name, i)
		}
	}
}

func TestAttentionMatchesItsDefinition(t *testing.T) {
	c := newChain(1, 2*band+1, 1, 2)
	qkv := matrix.NewDense(c.Context, 6, c.params["positions"])
	y := matrix.NewDense[float64](c.Context, 2, nil)
	require.NoError(t, OnHost[float64]().Attention(y, matrix.NewDense[float64](c.Context, c.Context, nil), qkv, c.Heads))
	for i := range c.Context {
		var sum, mixed float64
		for j := range i + 1 {
			weight := math.Exp((qkv.At(i, 0)*qkv.At(j, 2) + qkv.At(i, 1)*qkv.At(j, 3)) / math.Sqrt2)
			sum, mixed = sum+weight, mixed+weight*qkv.At(j, 5)
		}
		assert.InDelta(t, mixed/sum, y.At(i, 1), 1e-12)
	}
}

func TestATokenAffectsOnlyTheRestOfItsSequence(t *testing.T) {
	c := newChain(3, 4, 2, 3)
	before := run(t, OnHost[float64](), c)["losses"]
	c.tokens[6] = (c.tokens[6] + 1) % vocabulary
	for i, loss := range run(t, OnHost[float64](), c)["losses"] {
		assert.Equal(t, i == 6 || i == 7, loss != before[i], "the loss of token %d has changed", i)
	}
}

// requireMatch compares p with the host in float64, and with itself.
func requireMatch[F Float](t *testing.T, p Processor[F], tolerance float64, chains []chain) {
	for _, c := range chains {
		got := run(t, p, c)
		for name, want := range run(t, OnHost[float64](), c) {
			bound := tolerance * max(1, floats.Norm(want, math.Inf(1)))
			require.InDeltaSlice(t, want, got[name], bound, "%s in %T, with %d sequences and %d heads of %+v", name, F(0), c.sequences, c.heads, c.Heads)
		}
		require.Equal(t, got, run(t, p, c))
	}
}

// chains have sizes below and above those of a vector, a warp and a band.
func chains() []chain {
	return []chain{newChain(0, 3, 1, 2), newChain(1, 1, 1, 2), newChain(3, 5, 2, 4), newChain(1, band+2, 1, 35)}
}

func TestFloat32MatchesFloat64(t *testing.T) { requireMatch(t, OnHost[float32](), 1e-4, chains()) }

func matchOnDevice(t *testing.T, d *cuda.Device, chains []chain) {
	single, err := OnDevice[float32](d)
	require.NoError(t, err)
	requireMatch(t, single, 1e-4, chains)
	double, err := OnDevice[float64](d)
	require.NoError(t, err)
	requireMatch(t, double, 1e-12, chains)
}

func TestGPUMatchesTheHost(t *testing.T) {
	gputest.NeedGPU(t)
	d, err := cuda.Open(0)
	require.NoError(t, err)
	defer d.Close()
	matchOnDevice(t, d, append(chains(), newChain(4, 128, 3, 64)))
}

func TestEmulatedKernelsMatchTheHost(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	gputest.UseFake(t).Kernels = cudaemu.Kernels(t, "kernels.cu")
	d, err := gputest.Open(0)
	require.NoError(t, err)
	defer d.Close()
	matchOnDevice(t, d, chains())
}
