package comm

import (
	"fmt"
	"math"

	"github.com/lbcomm/lbcomm/internal/fault"
)

// Alloc is engine.Alloc for n elements of the given size.
func (c *Comm) Alloc(n, size int) ([]byte, error) {
	const op = "alloc"
	if c.isNil() {
		return nil, fault.Local(fault.Invalid, op, errNilComm)
	}
	if err := c.Err(); fault.KindOf(err) == fault.Closed {
		return nil, err
	}
	if most := math.MaxInt / 2 / size; n < 0 || n > most {
		return nil, fault.Local(fault.Invalid, op, fmt.Errorf("the length is %d, and must be from 0 to %d", n, most))
	}
	if n == 0 {
		return []byte{}, nil
	}
	bytes, err := c.member.endpoint.Alloc(n * size)
	if err != nil {
		return nil, fault.Local(fault.Invalid, op, fmt.Errorf("reserving %d bytes: %w", n*size, err))
	}
	if job := c.member.backends; job != nil {
		job.Allocated(bytes)
	}
	return bytes, nil
}

// Free is engine.Free.
func (c *Comm) Free(buf []byte) error {
	const op = "free"
	if c.isNil() {
		return fault.Local(fault.Invalid, op, errNilComm)
	}
	if len(buf) == 0 {
		return nil
	}
	if job := c.member.backends; job != nil {
		job.Freeing(buf)
	}
	if err := c.member.endpoint.Free(buf); err != nil {
		return fault.Local(fault.Invalid, op, err)
	}
	return nil
}
