package cudriver

import (
	"testing"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"

	"github.com/stretchr/testify/assert"
)

func TestMissingBLASIsNamed(t *testing.T) {
	if loadBLAS() == nil {
		t.Skip("cuBLAS is installed")
	}
	err := new(context).LoadBLAS()
	assert.ErrorIs(t, err, driver.ErrUnavailable)
	assert.ErrorContains(t, err, "no cuBLAS")
}
