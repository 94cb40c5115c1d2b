package main

import (
	"context"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// saveAfter returns a checkpoint of the tiny model.
func saveAfter(t *testing.T, steps int) string {
	cfg := tiny(serial, steps)
	cfg.checkpoint = t.TempDir()
	require.NoError(t, withSessions(t, 1, cfg, func(ctx context.Context, s *session[float64]) error {
		assert.NoError(t, stepTo(ctx, s, steps))
		return s.save(ctx)
	}))
	return cfg.checkpoint
}

var doomedLayout = layout{data: 2, stages: 2, tensor: 2, shard: true}

// doomed saves at every step, and waits to be killed if it gets to its last.
var doomed = procs.Define("doomed", func(ctx context.Context, args []string) error {
	cfg := tiny(doomedLayout, 15)
	cfg.checkpoint = args[0]
	m, err := lbcomm.Init(ctx, engine.Config{})
	if err != nil {
		return err
	}
	if err := runAs[float64](ctx, m, cfg, shortText()); err != nil {
		return err
	}
	<-ctx.Done()
	return ctx.Err()
})

func TestKilledJobResumesOnAnotherLayout(t *testing.T) {
	const steps = 20
	ctx, dir := testkit.Context(t), t.TempDir()
	job := procs.Start(t, procs.Spec{Program: doomed, Size: doomedLayout.ranks(), Args: []string{dir}})
	require.NoError(t, job[0].Await(ctx, "step    5/15"))
	for _, rank := range job {
		_ = rank.Process.Kill() // fails if the rank has already ended for the loss of another
	}
	require.Error(t, job.Wait(ctx))

	l := layout{data: 1, stages: 1, tensor: 3}
	cfg := tiny(l, steps)
	cfg.checkpoint = dir
	got := finish[float64](t, l.ranks(), cfg)
	assert.GreaterOrEqual(t, got.resumed, 5)
	assertAlike(t, finish[float64](t, 1, tiny(serial, steps)), got, 1e-9)
}

func TestCheckpointOfAnotherModelIsRefused(t *testing.T) {
	dir, vocabulary := saveAfter(t, 1), string(shortText().Vocabulary)
	for want, change := range map[string]func(*config){
		"its model has -layers 3 -width 12 -heads 3 -context 6, and this one -layers 2": func(c *config) { c.layers = 2 },
		"and this one -layers 3 -width 12 -heads 4":                                     func(c *config) { c.heads = 4 },
		"another vocabulary, of 86 characters, where this text has 3":                   func(c *config) { c.text = textFile(t, "abc") },
		"another vocabulary, with 'û' where this text has '光'":                          func(c *config) { c.text = textFile(t, strings.Replace(vocabulary, "û", "光", 1)) },
	} {
		cfg := tiny(serial, 2)
		cfg.checkpoint = dir
		change(&cfg)
		assert.ErrorContains(t, run(testkit.Context(t), cfg), want)
	}
}

// That is also how a run learns of an unwritable folder before it trains.
func TestRunSavesBeforeItsFirstStep(t *testing.T) {
	cfg := tiny(serial, 0)
	cfg.text, cfg.checkpoint = textFile(t, "abc"), t.TempDir()
	require.NoError(t, run(testkit.Context(t), cfg))
	assert.FileExists(t, cfg.checkpoint+"/model.safetensors.index.json")
}

func TestCheckpointWithoutFiniteLossIsAnError(t *testing.T) {
	cfg := tiny(serial, 0)
	cfg.checkpoint = t.TempDir()
	require.NoError(t, withSessions(t, 1, cfg, func(ctx context.Context, s *session[float64]) error {
		s.model.lnF.bias.value.Local().Set(0, 0, math.NaN())
		return s.save(ctx)
	}))
	err := lbcomm.RunLocal(testkit.Context(t), 2, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
		return runAs[float64](ctx, m, cfg, shortText())
	})
	assert.ErrorContains(t, err, "the loss on the held-out text is NaN")
}
