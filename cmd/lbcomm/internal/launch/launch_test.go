package launch

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestCopyLines(t *testing.T) {
	for input, want := range map[string]string{
		"":                 "",
		"\n\n":             "\n\n",
		"a\nbc":            "a\nbc\n",
		"1234567\n1234567": "1234567\n1234567\n",
		"a\n0123456789\nb": "a\n01234567\n89\nb\n",
	} {
		for _, chop := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader} {
			var got strings.Builder
			copyLines(func(lines []byte) error {
				require.EqualValues(t, '\n', lines[len(lines)-1])
				_, err := got.Write(lines)
				return err
			}, chop(strings.NewReader(input)).Read, 8)
			require.Equal(t, want, got.String())
		}
	}
}

func TestKilledRankIsBlamedBeforeItsPeers(t *testing.T) {
	for lag, want := range map[time.Duration]int{time.Millisecond: 137, time.Second: 1} {
		s := supervisor{ranks: make([]rank, 2)}
		now := time.Now()
		s.record(exit{member: 0, status: 1, at: now})
		s.record(exit{member: 1, status: 137, signal: "SIGKILL", at: now.Add(lag)})
		require.Equal(t, want, s.failure.status)
	}
}
