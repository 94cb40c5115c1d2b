// Package dense finds where the elements of a matrix.Dense lie, for the packages that give
// many matrices to one kernel.
package dense

import (
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/matrix"
)

// View returns the elements of m, which was registered with the given shape. The error, if the
// program has since freed or resized m, reads on from the matrix's name.
func View[T engine.Number](m *matrix.Dense[T], rows, cols int) (device.View, error) {
	addr, stride := m.Ptr()
	v := device.View{Type: elem.TypeOf[T](), RowStep: max(1, stride), ColStep: 1}
	v.Rows, v.Cols = m.Dims()
	switch {
	case v.Rows != rows || v.Cols != cols:
		return v, fmt.Errorf("is %d×%d, and was registered as %d×%d", v.Rows, v.Cols, rows, cols)
	case v.Empty():
	case m.Stream() == nil:
		data, _ := m.Raw()
		v.Memory = device.HostMemory(elem.Bytes(data))
	case addr == 0:
		return v, errors.New("has been freed")
	default:
		v.Memory = device.Memory{Addr: addr, Len: ((rows-1)*stride + cols) * v.Type.Size()}
	}
	return v, nil
}
