package engine

import "github.com/lbcomm/lbcomm/internal/elem"

// Alloc returns n zeroed elements in memory that the node's other ranks can read,
// so that collectives on it, or on any part of it, skip a copy: between cores that
// share a cache, and from 16 MiB between any. It is a local call, and serves all
// of this rank's communicators. A call in which only some ranks use such memory
// is still right. Where the system forbids such memory, the buffer is private to
// this rank, which is only slower, and a warning says why.
//
// The garbage collector does not manage it: it lasts until Free, even after Close.
func Alloc[T Number](c *Comm, n int) ([]T, error) {
	bytes, err := c.core().Alloc(n, elem.TypeOf[T]().Size())
	return elem.Slice[T](bytes), err
}

// Free releases a buffer from Alloc, which no call may still be using. Touching
// it afterwards crashes the program or changes another such buffer. c may have been closed.
func Free[T Number](c *Comm, buf []T) error { return c.core().Free(elem.Bytes(buf[:min(cap(buf), 1)])) }
