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

func TestRedrawnLinesAreCopiedAsTheyCome(t *testing.T) {
	var got []string
	reads := io.MultiReader(strings.NewReader("a\n1%"), strings.NewReader("\r2%"), strings.NewReader(" ok"), strings.NewReader("\nb"), strings.NewReader("c\r"))
	copyLines(func(text []byte) error {
		got = append(got, string(text))
		return nil
	}, reads.Read, 64)
	require.Equal(t, []string{"a\n", "1%\r2%", " ok", "\n", "bc\r", "\n"}, got)
}

func TestNoStreamWritesIntoAnothersLine(t *testing.T) {
	// Each text begins with the name of its stream, which is also the tag.
	for want, texts := range map[string][]string{
		"A\rA1%\rA2% ok\n":       {"A\r1%", "A\r2%", "A ok", "A\n"},
		"A1%\rA2%\r\n":           {"A1%\r", "A2%\r", "A\n"},
		"A\rA1%\nBlog\nA\rA2%":   {"A\r1%", "Blog\n", "A\r2%"},
		"A\rA1%\rB\rB5%\nAend\n": {"A\r1%", "B\r5%", "A\nend\n"},
		"Adsv\r\nBdsv\r\n":       {"Adsv\r", "Bdsv\r", "A\n", "B\n"},
	} {
		shared, got := new(display), ""
		streams := map[byte]*stream{'A': {display: shared, tag: "A"}, 'B': {display: shared, tag: "B"}}
		for _, text := range texts {
			got += string(streams[text[0]].render([]byte(text[1:])))
		}
		require.Equal(t, want, got)
	}
}

func FuzzLoneStreamIsUnchanged(f *testing.F) {
	f.Add("a\r\n\r1%\r2%\x00\nb")
	f.Fuzz(func(t *testing.T, input string) {
		s, got := stream{display: new(display)}, ""
		copyLines(func(text []byte) error {
			got += string(s.render(text))
			return nil
		}, iotest.OneByteReader(strings.NewReader(input)).Read, maxLine)
		if input != "" && !strings.HasSuffix(input, "\n") {
			input += "\n"
		}
		require.Equal(t, input, got)
	})
}

func TestKilledRankIsBlamedBeforeItsPeers(t *testing.T) {
	for lag, want := range map[time.Duration]int{time.Millisecond: 137, time.Second: 1} {
		budget, err := openBudget(Job{})
		require.NoError(t, err)
		s := supervisor{budget: budget, ranks: make([]rank, 2)}
		now := time.Now()
		s.record(exit{member: 0, status: 1, at: now}, "")
		s.record(exit{member: 1, status: 137, signal: "SIGKILL", at: now.Add(lag)}, "")
		require.Equal(t, want, s.failure.status)
	}
}
