package matrix_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
)

// Every test that runs on the fake device runs on GPU 0 too: go test -run /gpu.
func init() {
	places = append(places, place{"gpu", func(t *testing.T) opener {
		// Held open, so that each job does not make a context of its own.
		d, err := cuda.Open(0)
		if errors.Is(err, cuda.ErrUnavailable) {
			t.Skip("needs a GPU:", err)
		}
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, d.Close()) })
		return onGPU
	}})
}

// onFakeDriver is a site with the library's own streams, on a fake GPU.
func onFakeDriver(t *testing.T) site {
	gputest.UseFake(t)
	return site{testkit.Context(t), onGPU}
}

func everywhereAndOnFakeDriver(t *testing.T, test func(*testing.T, site)) {
	everywhere(t, test)
	t.Run("fake driver", func(t *testing.T) { test(t, onFakeDriver(t)) })
}

func onGPU() (matrix.Stream, func() error, error) {
	d, err := gputest.Open(0)
	if err != nil {
		return nil, nil, err
	}
	s, err := d.NewStream()
	if err != nil {
		return nil, nil, errors.Join(err, d.Close())
	}
	return s, d.Close, nil
}
