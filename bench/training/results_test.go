//go:build linux

package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func printing(name, text string) contender {
	return contender{name: name, command: []string{"echo", text + "\n"}}
}

func TestTheBestPeerCountsInEachCase(t *testing.T) {
	s := suite{title: "Both", batches: [][]string{{"a", "b"}}, contenders: []contender{
		printing("lbcomm", "a,10\nb,10"), printing("one", "a,5\nb,90"), printing("two", "a warning\na,30\nb,80"),
	}}
	rows, err := s.measure(testkit.Context(t), 2)
	require.NoError(t, err)
	assert.Regexp(t, "2.00x +. 0.50x at `a`, against one", summary([]result{{suite: s, rows: rows}}))

	s.contenders[2] = printing("two", "a,30")
	_, err = s.measure(testkit.Context(t), 1)
	assert.ErrorContains(t, err, "two: no time for b")
}

func TestAnExamplePrintsMilliseconds(t *testing.T) {
	example := printing("lbcomm", "step 11\nmedian step 1.500 ms\nloss 2.0000")
	example.isExample = true
	micros, err := example.run(testkit.Context(t), []string{"tensor"})
	require.NoError(t, err)
	assert.Equal(t, []float64{1500}, micros)
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func TestSaveReplacesOnlyItsSuite(t *testing.T) {
	file, page := filepath.Join(t.TempDir(), "results.csv"), filepath.Join(t.TempDir(), "page.md")
	require.NoError(t, os.WriteFile(page, []byte("# Page\n"), 0o666))
	suites := []suite{{name: "a", title: "First"}, {name: "never"}, {name: "b", title: "Second"}}
	measured := func(s suite, setup string, ratio float64) result {
		return result{s, setup, []row{{"x", "lbcomm", 10, 1}, {"x", "peer", 10 * ratio, ratio}}}
	}
	for _, r := range []result{measured(suites[2], "5 rounds", 2), measured(suites[0], "5 rounds", 3), measured(suites[2], "2 rounds", 4)} {
		require.NoError(t, save(file, page, suites, r))
	}
	assert.Equal(t, header+"\n# 5 rounds\na,x,lbcomm,10.0,1.000\na,x,peer,30.0,3.000\n# 2 rounds\nb,x,lbcomm,10.0,1.000\nb,x,peer,40.0,4.000\n", read(t, file))
	assert.Regexp(t, `(?s)^# Page\n.*First +. 3.00x.*Second +. 4.00x.*\nMeasured in 5 rounds.\nFor "Second", it was 2 rounds.\n`, read(t, page))

	for _, damaged := range []string{"a,x,peer,30.0\n", "a,x,peer,30.0,fast\n"} {
		require.NoError(t, os.WriteFile(file, []byte(damaged), 0o666))
		assert.ErrorContains(t, save(file, page, suites, measured(suites[0], "", 1)), "line 1")
		assert.Equal(t, damaged, read(t, file))
	}
}

func TestTheSavedResultsSurviveAMerge(t *testing.T) {
	text := read(t, filepath.Join("..", resultsPath))
	saved, err := decode(text)
	require.NoError(t, err)
	assert.Equal(t, text, string(encode(inOrder(saved, tools{}.suites()))))
}
