package bytesize

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]Size{
		"0": 0, "8": 8, "8 b": 8, " 4k ": 4096, "1.5 MB": 3 << 19, "64MiB": 64 << 20, "64Mi": 64 << 20, "1025K": 1025 << 10,
	} {
		got, err := Parse(text)
		require.NoError(t, err)
		require.Equal(t, want, got, text)
		again, err := Parse(got.String())
		require.NoError(t, err)
		require.Equal(t, want, again)
	}
	for _, text := range []string{"", "K", "-1", "0.3", "4X", "8i", "NaN", "inf", "1e30G"} {
		_, err := Parse(text)
		require.ErrorContains(t, err, "want a whole number of bytes", text)
	}
}

func TestList(t *testing.T) {
	var list List
	require.NoError(t, list.Set("8, 4K"))
	require.Equal(t, "8,4096", list.String())
	require.Error(t, list.Set("8,,16"))
}
