package corpus

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func load(t *testing.T, text string, context int) (Corpus, error) {
	path := filepath.Join(t.TempDir(), "text")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return Load(path, context)
}

func TestEmbeddedText(t *testing.T) {
	c, err := Load("", 128)
	require.NoError(t, err)
	assert.True(t, strings.HasPrefix(c.Decode(c.Train), "THE FIRST BOOK OF OPTICKS\n"))
	assert.Len(t, c.HeldOut, (len(c.Train)+len(c.HeldOut))/10)
}

func TestTextFromWindowsReadsTheSame(t *testing.T) {
	plain, err := load(t, strings.Repeat("光 æ\n", 10), 3)
	require.NoError(t, err)
	assert.Equal(t, []rune("\n æ光"), plain.Vocabulary)
	assert.Equal(t, []int32{3, 1, 2, 0}, plain.HeldOut)

	windows, err := load(t, "\ufeff"+strings.Repeat("光 æ\r\n", 10), 3)
	require.NoError(t, err)
	assert.Equal(t, plain, windows)
}

func TestLongTextHoldsOutLess(t *testing.T) {
	for context, want := range map[int]int{8: heldOutLimit, 40_000: 40_001} {
		c, err := load(t, strings.Repeat("ab", 250_000), context)
		require.NoError(t, err)
		assert.Len(t, c.HeldOut, want)
	}
}

func TestBadText(t *testing.T) {
	for text, want := range map[string]string{
		"":                               "is too short: it has 0 characters, and a context of 3 needs 40",
		strings.Repeat("光", 39):          "it has 39 characters",
		strings.Repeat("caf\xe9", 20):    "is not UTF-8",
		strings.Repeat("a\x00b\x00", 20): "is not UTF-8",
	} {
		_, err := load(t, text, 3)
		assert.ErrorContains(t, err, want)
	}
	_, err := Load(filepath.Join(t.TempDir(), "absent"), 3)
	assert.ErrorIs(t, err, fs.ErrNotExist)
}

func FuzzLoad(f *testing.F) {
	f.Add("\ufeffRays of Light\r\nwhich differ in Colour\r")
	f.Fuzz(func(t *testing.T, text string) {
		c, err := load(t, text, 1)
		if err != nil {
			return
		}
		assert.True(t, utf8.ValidString(text))
		assert.Greater(t, min(len(c.Train), len(c.HeldOut)), 1)
		assert.Equal(t, strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n"), c.Decode(slices.Concat(c.Train, c.HeldOut)))
	})
}
