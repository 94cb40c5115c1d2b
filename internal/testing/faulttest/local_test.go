//go:build linux

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/config"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// Goroutine ranks have no control connections until they need them.
func TestGoroutineRanksFailAlike(t *testing.T) {
	t.Parallel()
	for _, transport := range []string{"shm", "tcp"} {
		run := func(size int, body func(context.Context, *engine.Comm) error, sentinel error, blamed ...int) {
			t.Run(fmt.Sprint(transport, " ", size, " ", sentinel), func(t *testing.T) {
				t.Parallel()
				job{}.awaitTurn(t)
				(&rank{T: t}).blames(runLocal(testkit.Context(t), size, engine.Config{Transport: transport}, body), sentinel, blamed...)
			})
		}
		run(4, func(ctx context.Context, c *engine.Comm) error {
			return engine.Broadcast(ctx, c, []int{0}, map[int]int{2: 1}[c.Rank()])
		}, engine.ErrMismatch, 2)

		for _, size := range []int{3, 20} {
			run(size, func(ctx context.Context, c *engine.Comm) error {
				if c.Rank() == 1 {
					return nil
				}
				return c.Barrier(ctx)
			}, engine.ErrPeerLost, 1)

			run(size, func(ctx context.Context, c *engine.Comm) error {
				if c.Rank() == 1 {
					c.Abort(errors.New("leaving"))
					return nil
				}
				first := c.Barrier(ctx)
				shrunk, err := c.Shrink(ctx)
				assert.Equal(t, size-1, shrunk.Size())
				assert.NoError(t, err)
				if err := shrunk.Barrier(ctx); c.Rank() == 0 {
					assert.NoError(t, err)
					return first
				}
				return nil
			}, engine.ErrAborted, 1)
		}
	}
}

// runLocal is engine.RunLocal with patient diagnoses.
func runLocal(ctx context.Context, n int, cfg engine.Config, rank func(context.Context, *engine.Comm) error) error {
	return comm.RunLocal(ctx, n, config.Config(cfg), comm.Options{Patience: patient}, func(ctx context.Context, c *comm.Comm) error {
		return rank(ctx, (*engine.Comm)(c))
	})
}
