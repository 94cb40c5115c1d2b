package gpu

import (
	"errors"
	"sync"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// blasHandles gives each stream a handle of its own, since cuBLAS's results are not
// reproducible if streams share one. Closing a handle waits for the whole GPU, so they
// last as long as the Context.
type blasHandles struct {
	mu       sync.Mutex // guards the rest
	byStream map[driver.Stream]driver.BLAS
	idle     []driver.BLAS // those of closed streams
}

// BLAS returns the handle for products on s.
func (c *Context) BLAS(s driver.Stream) (b driver.BLAS, err error) {
	h := &c.blas
	h.mu.Lock()
	defer h.mu.Unlock()
	if b = h.byStream[s]; b != nil {
		return b, nil
	}
	if n := len(h.idle); n > 0 {
		b, h.idle = h.idle[n-1], h.idle[:n-1]
	} else if b, err = c.NewBLAS(); err != nil {
		return nil, err
	}
	if h.byStream == nil {
		h.byStream = map[driver.Stream]driver.BLAS{}
	}
	h.byStream[s] = b
	return b, nil
}

// release keeps the handle of a stream that is closing for the next.
func (h *blasHandles) release(s driver.Stream) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if b := h.byStream[s]; b != nil {
		h.idle = append(h.idle, b)
		delete(h.byStream, s)
	}
}

func (h *blasHandles) close() (err error) {
	for _, b := range h.byStream {
		err = errors.Join(err, b.Close())
	}
	for _, b := range h.idle {
		err = errors.Join(err, b.Close())
	}
	return err
}
