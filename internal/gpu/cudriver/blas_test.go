package cudriver

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

func TestOnlyABLASThatWorksIsTried(t *testing.T) {
	const v11, v12, v13 = "libcublas.so.11", "libcublas.so.12", "libcublas.so.13"
	for p, want := range map[platform][]string{
		{driver: 13000, capability: 90}: {v13, v12, v11},
		{driver: 14010, capability: 75}: {v13, v12, v11},
		{driver: 12080, capability: 90}: {v12, v11},
		{driver: 13000, capability: 70}: {v12, v11},
		{driver: 11070, capability: 80}: {v11},
	} {
		assert.Equal(t, want, p.blasLibraries(), "%+v", p)
	}
}

func TestMissingBLASIsNamed(t *testing.T) {
	_, err := openBLAS(platform{driver: 12080, capability: 90})
	if err == nil {
		t.Skip("cuBLAS is installed")
	}
	assert.ErrorIs(t, err, driver.ErrUnavailable)
	assert.ErrorContains(t, err, "libcublas.so.12 or libcublas.so.11")
}

func TestMissingSolverIsNamed(t *testing.T) {
	assert.Equal(t, []string{"libcusolver.so.11"}, platform{driver: 13000, capability: 70}.solverLibraries())
	_, err := openSolver(platform{driver: 13000, capability: 90})
	if err == nil {
		t.Skip("cuSOLVER is installed")
	}
	assert.ErrorIs(t, err, driver.ErrUnavailable)
	assert.ErrorContains(t, err, "libcusolver.so.12 or libcusolver.so.11")
}
