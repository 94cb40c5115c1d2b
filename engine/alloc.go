package engine

import (
	"fmt"
	"math"

	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// Alloc returns n zeroed elements in memory that the node's other ranks can read,
// so that collectives on it, or on any part of it, skip a copy: between cores that
// share a cache, and from 16 MiB between any. It is a local call, and serves all
// of this rank's communicators. A call in which only some ranks use such memory
// is still right. Where the system forbids such memory, the buffer is private to
// this rank, which is only slower, and a warning says why.
//
// The garbage collector does not manage it: it lasts until Free, even after Close.
func Alloc[T Number](c *Comm, n int) ([]T, error) {
	const op = "alloc"
	if c.isNil() {
		return nil, localError(fault.Invalid, op, errNilComm)
	}
	if err := c.Err(); kindOf(err) == fault.Closed {
		return nil, err
	}
	size := elem.TypeOf[T]().Size()
	if most := math.MaxInt / 2 / size; n < 0 || n > most {
		return nil, localError(fault.Invalid, op, fmt.Errorf("the length is %d, and must be from 0 to %d", n, most))
	}
	if n == 0 {
		return []T{}, nil
	}
	bytes, err := c.member.endpoint.Alloc(n * size)
	if err != nil {
		return nil, localError(fault.Invalid, op, fmt.Errorf("reserving %d bytes: %w", n*size, err))
	}
	if job := c.member.carriers; job != nil {
		job.Allocated(bytes)
	}
	return elem.Slice[T](bytes), nil
}

// Free releases a buffer from Alloc, which no call may still be using. Touching
// it afterwards crashes the program. c may have been closed.
func Free[T Number](c *Comm, buf []T) error {
	const op = "free"
	if c.isNil() {
		return localError(fault.Invalid, op, errNilComm)
	}
	if cap(buf) == 0 {
		return nil
	}
	first := elem.Bytes(buf[:1])
	if job := c.member.carriers; job != nil {
		job.Freeing(first)
	}
	if err := c.member.endpoint.Free(first); err != nil {
		return localError(fault.Invalid, op, err)
	}
	return nil
}
