package cache_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/kernel/cache"
)

func TestStreamIsCopyAtEveryAlignment(t *testing.T) {
	src := make([]byte, 400)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src)
	for at := range 70 {
		for _, lengths := range [][2]int{{0, 0}, {1, 1}, {63, 63}, {64, 64}, {129, 129}, {300, 200}, {200, 300}} {
			got, want := make([]byte, 512), make([]byte, 512)
			from := src[at%7:][:lengths[1]]
			cache.Stream(got[at:][:lengths[0]], from)
			copy(want[at:][:lengths[0]], from)
			require.Equal(t, want, got, "at %d, lengths %v", at, lengths)
		}
	}
}

func TestOnlyDistantWritesAndOnlyItsProbe(t *testing.T) {
	want := bytes.Repeat([]byte{1}, 2*cache.ProbeSize)
	b := bytes.Clone(want)
	cache.Claim(b)
	cache.Fetch(b)
	require.Equal(t, want, b)
	cache.Distant(b)
	require.Equal(t, want[cache.ProbeSize:], b[cache.ProbeSize:])
}
