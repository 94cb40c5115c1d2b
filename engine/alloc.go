package engine

import (
	"fmt"

	"github.com/lbcomm/lbcomm/engine/internal/fault"
)

// Alloc returns n zeroed elements for use in c's calls. It is a local call.
func Alloc[T Number](c *Comm, n int) ([]T, error) {
	if err := c.Err(); err != nil {
		return nil, err
	}
	if n < 0 {
		return nil, localError(fault.Invalid, "alloc", fmt.Errorf("the length is %d, and must be 0 or more", n))
	}
	return make([]T, n), nil
}

// Free releases a buffer from Alloc.
func Free[T Number](*Comm, []T) error { return nil }
