package cli

import (
	"flag"
	"testing"

	"github.com/stretchr/testify/require"
)

var height = Int("height", 0, "")

func TestLeadingZerosAreDecimal(t *testing.T) {
	require.NoError(t, flag.Set("height", "010"))
	require.Equal(t, 10, *height)
	require.Error(t, flag.Set("height", "0x10"))
}

var rounds = Count("rounds", 5, "")

func TestACountMayBeZero(t *testing.T) {
	require.ErrorContains(t, flag.Set("rounds", "-1"), "from 0 to")
	require.NoError(t, flag.Set("rounds", "0"))
	require.Zero(t, *rounds)
}

var corners = Choice("shape", "square", "", map[string]int{"square": 4, "triangle": 3})

func TestChoiceListsItsOptions(t *testing.T) {
	require.ErrorContains(t, flag.Set("shape", "circle"), "want square or triangle")
	require.NoError(t, flag.Set("shape", "triangle"))
	require.Equal(t, 3, *corners)
}
