//go:build linux

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestTheBestPeerCountsInEachCase(t *testing.T) {
	printing := func(name, text string) contender {
		return contender{name: name, command: []string{"echo", text + "\n"}}
	}
	s := suite{title: "Both", batches: [][]string{{"a", "b"}}, contenders: []contender{
		printing("lbcomm", "a,10\nb,10"), printing("one", "a,5\nb,90"), printing("two", "a warning\na,30\nb,80"),
	}}
	r, err := s.measure(testkit.Context(t), 2)
	require.NoError(t, err)
	assert.Regexp(t, "2.00x +. 0.50x at `a`, against one", summaryTable([]result{r}))

	s.contenders[2] = printing("two", "a,30")
	_, err = s.measure(testkit.Context(t), 1)
	assert.ErrorContains(t, err, "two: no time for b")
}
