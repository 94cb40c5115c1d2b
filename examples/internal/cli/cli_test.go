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
