package callsite

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func recordBelow(s *Site, depth int) {
	if depth > 0 {
		recordBelow(s, depth-1)
		return
	}
	s.Record()
}

func TestNamesTheInnermostPlace(t *testing.T) {
	var s Site
	assert.Empty(t, s.String())
	for _, depth := range []int{100, 0} {
		recordBelow(&s, depth)
		assert.Equal(t, "callsite_test.go:18", s.String())
	}
	s.Forget()
	assert.False(t, s.IsKnown())
	assert.Empty(t, s.String())
	assert.Zero(t, testing.AllocsPerRun(10, s.Record))
}
