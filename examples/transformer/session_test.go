package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/mat"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/examples/internal/corpus"
	"github.com/lbcomm/lbcomm/examples/internal/ops"
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
)

// A layout is a way to run the tiny model.
type layout struct {
	data, stages, tensor, micro int
	shard                       bool
}

var serial = layout{data: 1, stages: 1, tensor: 1}

func (l layout) ranks() int { return l.data * l.stages * l.tensor }

// tiny has sizes that the layouts do not divide.
func tiny(l layout, steps int) config {
	return config{
		size:   size{layers: 3, width: 12, heads: 3, context: 6},
		tensor: l.tensor, stages: l.stages, micro: l.micro, shard: l.shard, double: true,
		steps: steps, batch: 5, seed: 1, rate: 0.05, saveEvery: 1,
	}
}

// shortText is the embedded one with less to evaluate.
var shortText = sync.OnceValue(func() corpus.Corpus {
	text, err := corpus.Load("", 1)
	if err != nil {
		panic(err)
	}
	text.HeldOut = text.HeldOut[:45]
	return text
})

// textFile returns a file that repeats some characters.
func textFile(t *testing.T, characters string) string {
	path := filepath.Join(t.TempDir(), "text")
	require.NoError(t, os.WriteFile(path, []byte(strings.Repeat(characters, 50)), 0o600))
	return path
}

// withSessions calls f on every rank, after resuming if cfg has a checkpoint.
func withSessions[F ops.Float](t *testing.T, ranks int, cfg config, f func(context.Context, *session[F]) error) error {
	return engine.RunLocal(testkit.Context(t), ranks, engine.Config{}, func(ctx context.Context, world *engine.Comm) error {
		p := ops.OnHost[F]()
		if cfg.gpu {
			device, err := gputest.OpenFor(world)
			if err != nil {
				return err
			}
			defer func() { assert.NoError(t, device.Close()) }()
			if p, err = ops.OnDevice[F](device); err != nil {
				return err
			}
		}
		s, err := newSession(ctx, world, p, cfg, shortText())
		if err != nil {
			return err
		}
		defer s.close()
		if cfg.checkpoint != "" {
			if _, err := s.resume(ctx); err != nil {
				return err
			}
		}
		return f(ctx, s)
	})
}

func stepTo[F ops.Float](ctx context.Context, s *session[F], steps int) (err error) {
	for err == nil && s.optimizer.Steps() < steps {
		_, err = s.step(ctx)
	}
	return err
}

// An outcome is what a run ends with.
type outcome struct {
	resumed int
	weights map[string]*mat.Dense
	loss    float64
	sample  string
}

func finish[F ops.Float](t *testing.T, ranks int, cfg config) outcome {
	var mu sync.Mutex
	all := outcome{weights: map[string]*mat.Dense{}}
	require.NoError(t, withSessions(t, ranks, cfg, func(ctx context.Context, s *session[F]) (err error) {
		mine := outcome{resumed: s.optimizer.Steps()}
		if err := stepTo(ctx, s, cfg.steps); err != nil {
			return err
		}
		if mine.loss, err = s.evaluate(ctx); err != nil {
			return err
		}
		if mine.sample, err = s.sample(ctx, 3); err != nil {
			return err
		}
		for _, p := range s.model.params {
			weights, err := matrix.Collect(ctx, p.Value.(*matrix.Dist[F]))
			if err != nil {
				return err
			}
			mu.Lock()
			all.weights[p.Name] = weights
			mu.Unlock()
		}
		if s.world.Rank() == 0 {
			all.resumed, all.loss, all.sample = mine.resumed, mine.loss, mine.sample
		}
		return nil
	}))
	return all
}

func assertAlike(t *testing.T, want, got outcome, tolerance float64) {
	t.Helper()
	require.Len(t, got.weights, len(want.weights))
	for name, weights := range want.weights {
		assert.InDeltaSlice(t, weights.RawMatrix().Data, got.weights[name].RawMatrix().Data, tolerance, name)
	}
	assert.InDelta(t, want.loss, got.loss, tolerance)
	assert.Equal(t, want.sample, got.sample)
}

func TestLayoutsAgree(t *testing.T) {
	const steps = 20
	want := finish[float64](t, 1, tiny(serial, steps))
	require.Less(t, want.loss, finish[float64](t, 1, tiny(serial, 0)).loss-0.5, "the model should have learned something")

	for _, l := range testkit.Cases([]layout{
		{data: 2, stages: 2, tensor: 2, micro: 2},
		{data: 1, stages: 1, tensor: 4},              // a rank has no head
		{data: 7, stages: 1, tensor: 1, shard: true}, // two have no sequence
	},
		layout{data: 2, stages: 2, tensor: 2, shard: true},
		layout{data: 1, stages: 3, tensor: 1, micro: 4},
		layout{data: 1, stages: 1, tensor: 1, micro: 9},
	) {
		t.Run(fmt.Sprintf("%+v", l), func(t *testing.T) {
			assertAlike(t, want, finish[float64](t, l.ranks(), tiny(l, steps)), 1e-9)
		})
	}
}

// Each parameter moves in a random direction, once a few steps have made the weights unlike each other.
func TestGradientsMatchFiniteDifferences(t *testing.T) {
	const h = 1e-6
	require.NoError(t, withSessions(t, 1, tiny(layout{data: 1, stages: 1, tensor: 1, micro: 2}, 0), func(ctx context.Context, s *session[float64]) error {
		assert.NoError(t, stepTo(ctx, s, 10))
		b, random := s.training, rand.New(rand.NewPCG(1, 2))
		assert.NoError(t, s.model.zeroGradients())
		assert.NoError(t, s.pipeline.Train(ctx, b.rows, b.forward, b.backward))
		for _, p := range s.model.params {
			value, grad := matrix.ToGonum(p.Value.Local()), matrix.ToGonum(p.Grad.Local())
			var direction, slopes mat.Dense
			direction.Apply(func(int, int, float64) float64 { return random.NormFloat64() }, value)
			slopes.MulElem(&direction, grad)
			lossAfter := func(move float64) float64 {
				assert.NoError(t, matrix.AddScaled(p.Value, p.Value, move, matrix.FromGonum(&direction)))
				assert.NoError(t, s.pipeline.Forward(ctx, b.rows, b.forward))
				loss, err := s.meanLoss(ctx, b)
				assert.NoError(t, err)
				return loss
			}
			assert.InDelta(t, (lossAfter(h)-lossAfter(-2*h))/(2*h), mat.Sum(&slopes), 1e-7, p.Name)
			lossAfter(h)
		}
		return nil
	}))
}

// The library's collective calls do allocate a little, to describe themselves.
func TestTheExampleAllocatesNothingInAStep(t *testing.T) {
	testkit.SkipUnlessPoolsKeep(t)
	require.NoError(t, withSessions(t, 1, tiny(layout{data: 1, stages: 1, tensor: 1, micro: 2}, 0), func(ctx context.Context, s *session[float32]) error {
		step := func() {
			_, err := s.step(ctx)
			assert.NoError(t, err)
		}
		step()
		assert.Empty(t, slices.DeleteFunc(testkit.Allocators(3, step), func(name string) bool { return !strings.Contains(name, "/examples/") }))
		return nil
	}))
}

// A NaN in the embedding of a rare character spoils only the batches that have that character.
func TestBatchWithoutFiniteGradientIsSkipped(t *testing.T) {
	counts := map[int32]int{}
	for _, token := range shortText().Train {
		counts[token]++
	}
	lastNorm := func(l layout) (norm float64) {
		require.NoError(t, withSessions(t, l.ranks(), tiny(l, 0), func(ctx context.Context, s *session[float64]) error {
			assert.NoError(t, stepTo(ctx, s, 1))
			next := s.corpus.Train[s.start(1, s.batch-1):][:s.context]
			rare := slices.MinFunc(next, func(a, b int32) int { return counts[a] - counts[b] })
			if s.model.first {
				s.model.wte.value.Local().Set(int(rare), 0, math.NaN())
			}
			result, err := s.step(ctx)
			assert.NoError(t, err)
			assert.True(t, result.Skipped)
			assert.Equal(t, 1, s.optimizer.Steps())
			for err == nil && s.optimizer.Steps() < 3 {
				result, err = s.step(ctx)
			}
			if s.world.Rank() == 0 {
				norm = result.Norm
			}
			return err
		}))
		return norm
	}
	assert.InDelta(t, lastNorm(serial), lastNorm(layout{data: 2, stages: 2, tensor: 2, shard: true}), 1e-9)
}

func TestRanksWithDifferentInputsAreRefused(t *testing.T) {
	for want, change := range map[string]func(*config){
		"with checksum": func(c *config) { c.text = textFile(t, "acb") },
		"-save-every 7": func(c *config) { c.saveEvery = 7 },
	} {
		cfg := tiny(layout{data: 2, stages: 1, tensor: 1}, 1)
		cfg.text = textFile(t, "abc")
		configs := []config{cfg, cfg}
		change(&configs[1])
		err := lbcomm.RunLocal(testkit.Context(t), 2, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
			mine := configs[m.World().Rank()]
			text, err := corpus.Load(mine.text, mine.context)
			if err != nil {
				return err
			}
			return runAs[float32](ctx, m, mine, text)
		})
		assert.ErrorIs(t, err, engine.ErrMismatch)
		assert.ErrorContains(t, err, want)
	}
}
