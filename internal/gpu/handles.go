package gpu

import (
	"errors"
	"io"
	"sync"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// handles gives each stream a library's handle of its own, since cuBLAS's results are not
// reproducible if streams share one. Closing a handle waits for the whole GPU, so they
// last as long as the Context.
type handles[H io.Closer] struct {
	mu       sync.Mutex // guards the rest
	byStream map[driver.Stream]H
	idle     []H // those of closed streams
}

// BLAS returns the handle for products on s.
func (c *Context) BLAS(s driver.Stream) (driver.BLAS, error) { return c.blas.get(s, c.NewBLAS) }

// Solver returns the handle for decompositions on s.
func (c *Context) Solver(s driver.Stream) (driver.Solver, error) {
	return c.solvers.get(s, c.NewSolver)
}

func (h *handles[H]) get(s driver.Stream, create func() (H, error)) (handle H, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if handle, ok := h.byStream[s]; ok {
		return handle, nil
	}
	if n := len(h.idle); n > 0 {
		handle, h.idle = h.idle[n-1], h.idle[:n-1]
	} else if handle, err = create(); err != nil {
		return handle, err
	}
	if h.byStream == nil {
		h.byStream = map[driver.Stream]H{}
	}
	h.byStream[s] = handle
	return handle, nil
}

// release keeps the handle of a stream that is closing for the next.
func (h *handles[H]) release(s driver.Stream) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if handle, ok := h.byStream[s]; ok {
		h.idle = append(h.idle, handle)
		delete(h.byStream, s)
	}
}

func (h *handles[H]) close() (err error) {
	for _, handle := range h.byStream {
		err = errors.Join(err, handle.Close())
	}
	for _, handle := range h.idle {
		err = errors.Join(err, handle.Close())
	}
	return err
}
