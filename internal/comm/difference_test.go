package comm

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLongArgumentsAreQuotedWhereTheyDiffer(t *testing.T) {
	same := strings.Repeat("1 ", 5000)
	a, b := firstDifference(same+"left", same+"right")
	assert.Equal(t, []string{"…" + same[:100] + "left", "…" + same[:100] + "right"}, []string{a, b})
}
