package matrix

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// Stream is a *cuda.Stream, which orders the work on a device matrix. Where a
// function takes one, nil stands for the host.
type Stream interface {
	Sync(ctx context.Context) error
	Handle() uintptr
	// Space is the stream as this package works with it.
	Space() (device.Space, error)
}

func spaceOf(s Stream) (device.Space, error) {
	if s == nil {
		return device.Host, nil
	}
	return s.Space()
}

// remote is the device memory that a matrix and its views share.
type remote struct {
	stream   Stream
	space    device.Space
	memory   device.Memory // empty if it is another library's
	unusable atomic.Pointer[error]
}

var errFreed = errors.New("the matrix has been freed")

// NewDenseOn returns a matrix of zeros on the device of s. Release it with Free.
func NewDenseOn[T engine.Number](s Stream, rows, cols int) (*Dense[T], error) {
	r, err := newRemote(s, elem.TypeOf[T](), rows, cols)
	if err != nil {
		return nil, err
	}
	if r == nil {
		return NewDense[T](rows, cols, nil), nil
	}
	return &Dense[T]{rows: rows, cols: cols, stride: cols, remote: r, addr: r.memory.Addr, owner: true}, nil
}

// newRemote returns zeroed memory for a matrix on the device of s, or nil if s stands for the host.
func newRemote(s Stream, t elem.Type, rows, cols int) (*remote, error) {
	space, err := spaceOf(s)
	if err == nil {
		err = checkDims(t, rows, cols)
	}
	if err != nil {
		return nil, invalid("matrix", err)
	}
	if space == device.Host {
		return nil, nil
	}
	memory, err := device.Alloc(space, rows*cols*t.Size())
	if err == nil && memory.Len > 0 {
		err = space.Zero(memory)
	}
	if err != nil {
		device.Free(space, memory, &err)
		return nil, failure("matrix", err)
	}
	return &remote{stream: s, space: space, memory: memory}, nil
}

// WrapDense returns a matrix in device memory that the caller keeps alive: element
// (i, j) lies i*stride+j elements after ptr. Its work is ordered on s, so this
// also takes a matrix to another stream.
func WrapDense[T engine.Number](s Stream, ptr uintptr, rows, cols, stride int) (*Dense[T], error) {
	space, err := spaceOf(s)
	switch t := elem.TypeOf[T](); {
	case err != nil:
	case space == device.Host:
		err = errors.New("the stream is nil; wrap host memory with NewDense")
	case stride < cols:
		err = fmt.Errorf("stride %d for %d columns; it must be at least that", stride, cols)
	case ptr == 0 && rows > 0 && cols > 0, ptr%uintptr(t.Size()) != 0:
		err = fmt.Errorf("address %#x for %v; it must be a multiple of %d, and not 0", ptr, t, t.Size())
	default:
		if err = checkDims(t, rows, cols); err == nil {
			err = checkDims(t, rows, stride)
		}
	}
	if err != nil {
		return nil, invalid("matrix", err)
	}
	return &Dense[T]{rows: rows, cols: cols, stride: stride, remote: &remote{stream: s, space: space}, addr: ptr}, nil
}

// Stream returns the stream of a device matrix, or nil on the host.
func (m *Dense[T]) Stream() Stream {
	if m.remote == nil {
		return nil
	}
	return m.remote.stream
}

// Ptr returns the device address of element (0, 0) and the elements from one row
// to the next, for kernels on m's stream. The address is 0 if m is on the host or
// has been freed.
func (m *Dense[T]) Ptr() (ptr uintptr, stride int) {
	if m.remote == nil || m.remote.unusable.Load() != nil {
		return 0, m.stride
	}
	return m.addr, m.stride
}

// Free releases the device memory that m was made with, after the work already on
// its stream; later calls on m or its views are [engine.ErrInvalid]. It may be
// repeated, and does nothing to a host matrix, a view or wrapped memory.
func (m *Dense[T]) Free() (err error) {
	if m != nil && m.owner && m.remote.unusable.CompareAndSwap(nil, &errFreed) {
		device.Free(m.remote.space, m.remote.memory, &err)
	}
	return failure("free", err)
}
