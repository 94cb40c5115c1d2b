package main

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/launch"
)

func TestMain(m *testing.M) { launch.Main(m, main) }

func TestEveryRankSaysHello(t *testing.T) {
	output, err := launch.Job(t, 4)
	require.NoError(t, err, output)
	for rank := range 4 {
		assert.Contains(t, output, fmt.Sprintf("hello from rank %d of 4; our ranks add up to 6\n", rank))
	}
}
