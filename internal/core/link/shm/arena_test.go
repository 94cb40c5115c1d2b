package shm

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/sys"
)

func TestManySmallBuffersTakeFewMappings(t *testing.T) {
	s := NewSender(nil, zap.NewNop())
	defer s.Close()
	buffers := make([][]byte, 70_000)
	for i := range buffers {
		var err error
		buffers[i], err = s.Alloc(64)
		require.NoError(t, err)
	}
	require.Len(t, s.arena.byAddress, 5)
	for _, b := range buffers {
		require.NoError(t, s.Free(b))
	}
	require.Empty(t, s.arena.byAddress)
}

func TestBuffersAreZeroedAndApartWhateverWasFreed(t *testing.T) {
	s := NewSender(nil, zap.NewNop())
	defer s.Close()
	for _, shared := range []bool{false, sys.Available} {
		random := rand.New(rand.NewPCG(1, 2))
		var live [][]byte
		free := func(i int) {
			b := live[i]
			require.Equal(t, slices.Min(b), slices.Max(b), "another buffer has overwritten it")
			if len(b) > 1 {
				require.Error(t, s.Free(b[1:]))
			}
			require.NoError(t, s.Free(b))
			require.Error(t, s.Free(b))
			live = slices.Delete(live, i, i+1)
		}
		for step := range 600 {
			if len(live) > 0 && random.IntN(5) < 2 {
				free(random.IntN(len(live)))
				continue
			}
			size := []int{1, 64, 100, 3000, 4096, 5000, 40_000}[random.IntN(7)]
			if step%100 == 0 {
				size = largeBuffer + step/100 - 2
			}
			alloc := func(size int) ([]byte, error) { return s.arena.alloc(size, nil) }
			if shared {
				alloc = s.Alloc
			}
			b, err := alloc(size)
			require.NoError(t, err)
			require.Equal(t, size, cap(b))
			require.Zero(t, slices.Max(b))
			_, located := s.locate(b[size/2:])
			require.Equal(t, shared, located)
			copy(b, slices.Repeat([]byte{byte(1 + step%255)}, size))
			live = append(live, b)
		}
		for len(live) > 0 {
			free(0)
		}
		require.Empty(t, s.arena.byAddress)
		require.Empty(t, s.arena.byOffset)
		require.Empty(t, s.arena.withRoom)
	}
}
