//go:build !mpi

package mpi_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/mpi"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestWithoutTheTagErrorsSayHowToBuild(t *testing.T) {
	ctx := testkit.Context(t)
	_, initErr := engine.Init(ctx, engine.Config{Backend: " MPI "})
	_, adoptErr := mpi.Adopt(ctx, 0, engine.Config{})
	for _, err := range []error{initErr, adoptErr} {
		require.ErrorIs(t, err, engine.ErrInvalid)
		require.ErrorContains(t, err, "go build -tags mpi")
		require.ErrorContains(t, err, "engine/mpi")
	}
	require.NoError(t, mpi.Finalize())
}

func TestRawRefusesTheBuiltInEngine(t *testing.T) {
	err := engine.RunLocal(testkit.Context(t), 2, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		_, err := mpi.Raw(ctx, c)
		return err
	})
	require.ErrorIs(t, err, engine.ErrInvalid)
	require.ErrorContains(t, err, `Backend "mpi"`)

	_, err = mpi.Raw(testkit.Context(t), nil)
	require.ErrorIs(t, err, engine.ErrInvalid)
}
