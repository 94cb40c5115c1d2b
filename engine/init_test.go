package engine_test

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// byHand returns the configurations of n ranks that no launcher starts.
func byHand(t *testing.T, n int) []engine.Config {
	addr := "file:" + filepath.Join(t.TempDir(), "rendezvous")
	configs := make([]engine.Config, n)
	for rank := range configs {
		configs[rank] = engine.Config{Rank: rank, Size: n, Addr: addr, Token: "secret"}
	}
	return configs
}

// eachInGoroutine returns what rank returns for each configuration.
func eachInGoroutine(configs []engine.Config, rank func(engine.Config) error) []error {
	errs := make([]error, len(configs))
	var ranks sync.WaitGroup
	for i, cfg := range configs {
		ranks.Go(func() { errs[i] = rank(cfg) })
	}
	ranks.Wait()
	return errs
}

func TestGoroutinesInitRepeatedly(t *testing.T) {
	ctx := testkit.Context(t)
	errs := eachInGoroutine(byHand(t, 3), func(cfg engine.Config) error {
		for _, cfg.Transport = range []string{"auto", "tcp", "shm"} {
			world, err := engine.Init(ctx, cfg)
			if err != nil {
				return err
			}
			sum := []int{world.Rank()}
			if err := errors.Join(engine.AllReduce(ctx, world, sum, sum, engine.Sum), world.Close()); err != nil {
				return err
			}
			assert.Equal(t, []int{3}, sum)
		}
		return nil
	})
	require.NoError(t, errors.Join(errs...))
}

func TestInitFailsWithTheSentinelAndTheRanks(t *testing.T) {
	for name, c := range map[string]struct {
		spoil    func(*engine.Config)
		sentinel error
		text     string
	}{
		"transport":    {func(cfg *engine.Config) { cfg.Transport = "tcp" }, engine.ErrMismatch, "LBCOMM_TRANSPORT"},
		"algorithm":    {func(cfg *engine.Config) { cfg.Algorithm = "ring" }, engine.ErrMismatch, "LBCOMM_ALGORITHM"},
		"reproducible": {func(cfg *engine.Config) { cfg.Reproducible = true }, engine.ErrMismatch, "LBCOMM_REPRODUCIBLE"},
		"TLS":          {func(cfg *engine.Config) { cfg.TLS = true }, engine.ErrMismatch, "LBCOMM_TLS"},
		"interface":    {func(cfg *engine.Config) { cfg.Iface = "=nowhere0" }, engine.ErrInvalid, "LBCOMM_IFACE"},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, configs := testkit.Context(t), byHand(t, 3)
			c.spoil(&configs[1])
			for _, err := range eachInGoroutine(configs, func(cfg engine.Config) error {
				_, err := engine.Init(ctx, cfg)
				return err
			}) {
				requireInitError(t, err, c.sentinel, []int{1})
				assert.ErrorContains(t, err, c.text)
			}
		})
	}
}

func TestInitObeysItsTimeoutAndItsContext(t *testing.T) {
	for rank, cfg := range byHand(t, 2) {
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := engine.Init(cancelled, cfg)
		require.ErrorIs(t, err, context.Canceled)

		cfg.Timeout = 1
		_, err = engine.Init(testkit.Context(t), cfg)
		requireInitError(t, err, context.DeadlineExceeded, []int{1 - rank})
	}
}

func requireInitError(t *testing.T, err, sentinel error, ranks []int) {
	t.Helper()
	require.ErrorIs(t, err, sentinel)
	failure, ok := errors.AsType[*engine.OpError](err)
	require.True(t, ok)
	assert.Equal(t, "init", failure.Op)
	assert.Equal(t, ranks, failure.Ranks)
}
