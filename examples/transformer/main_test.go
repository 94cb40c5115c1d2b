package main

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/launch"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) {
	procs.Serve()
	testkit.Main(m)
}

func TestCommand(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	t.Parallel()
	args := strings.Fields("-tensor 2 -stages 2 -layers 2 -width 32 -context 16 -steps 100 -rate 0.02 -checkpoint")
	args = append(args, t.TempDir())
	output, err := launch.Job(t, 4, args...)
	require.NoError(t, err, output)
	assert.Contains(t, output, "on 1 × 2 × 2 ranks")
	assert.Regexp(t, `\nstep  100/100 .*\nmedian step \d+\.\d{3} ms\n`, output)
	loss := finalLoss(t, output)
	assert.Less(t, loss, 2.6, "the frequencies of single characters give about 3")

	again, err := launch.Alone(t, args[4:]...)
	require.NoError(t, err, again)
	assert.Contains(t, again, "resumed after step 100\n")
	assert.NotContains(t, again, "median")
	assert.InDelta(t, loss, finalLoss(t, again), 2e-4)
}

func finalLoss(t *testing.T, output string) float64 {
	match := regexp.MustCompile(`\nloss (\d\.\d{4})\n$`).FindStringSubmatch(output)
	require.NotNil(t, match, "the last line should give the loss:\n%s", output)
	loss, err := strconv.ParseFloat(match[1], 64)
	require.NoError(t, err)
	return loss
}

var diverging = procs.Define("diverging", func(ctx context.Context, _ []string) error {
	cfg := tiny(layout{data: 1, stages: 2, tensor: 1}, 5)
	cfg.rate, cfg.double = 1e30, false
	return run(ctx, cfg)
})

func TestSkipsAreReportedUntilTheRunGivesUp(t *testing.T) {
	job := procs.Start(t, procs.Spec{Program: diverging, Size: 2})
	for _, rank := range job {
		require.Error(t, rank.Wait(testkit.Context(t)))
		assert.Contains(t, rank.Output(), "none of 10 batches gave a finite gradient")
	}
	assert.Equal(t, maxSkips-1, strings.Count(job[0].Output(), "skipped a batch: the gradient of "))
}

func TestBadFlags(t *testing.T) {
	for want, change := range map[string]func(*config){
		"-tensor 2 and -stages 1 need a multiple of 2 ranks, and the job has 3": func(c *config) { c.tensor = 2 },
		"-heads 5 does not divide -width 12":                                    func(c *config) { c.heads = 5 },
		"-stages 3 is more than -layers 2":                                      func(c *config) { c.stages, c.layers = 3, 2 },
		"neither may be negative":                                               func(c *config) { c.steps = -1 },
		"-kill 3 needs that rank and a survivor":                                func(c *config) { c.kill = new(3) },
		"-checkpoint main.go is a file":                                         func(c *config) { c.checkpoint = "main.go" },
		"one rank holds 1024 GiB at most":                                       func(c *config) { c.width, c.heads, c.batch = 6, 1, 1e12 },
	} {
		cfg := tiny(serial, 1)
		change(&cfg)
		assert.ErrorContains(t, withSessions(t, 3, cfg, func(context.Context, *session[float32]) error { return nil }), want)
	}
}
