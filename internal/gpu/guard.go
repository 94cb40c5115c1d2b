package gpu

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// A Guard is a word of device memory with which a rank takes its buffers back from another
// process. That process keeps the word mapped while it has a kernel on the buffers, and
// each block of the kernel writes nothing if it finds the word 0. As the GPU makes that check,
// it holds however long the process is stopped, or the kernel waits for its turn.
type Guard struct{ *Allocation }

// NewGuard returns an open guard.
func (c *Context) NewGuard() (*Guard, error) {
	open := []byte{1, 0, 0, 0}
	a, err := c.Allocate(len(open))
	if err != nil {
		return nil, err
	}
	if err := c.UploadAndWait(a.Base, open, c.service); err != nil {
		return nil, errors.Join(err, a.Free())
	}
	return &Guard{a}, nil
}

// Revoke closes the guard for good, and waits for the blocks that have passed it. A process
// shows that its kernel has ended by unmapping the guard. One that is stopped cannot, but
// those blocks need only microseconds of the GPU, so the wait is bounded.
func (g *Guard) Revoke() error {
	err := g.Clear()
	unmapped := make(chan struct{})
	g.gpu.exporter.Withdraw(g.ID, func() { close(unmapped) })
	select {
	case <-unmapped:
	case <-time.After(g.gpu.Tuning().KernelTime):
	}
	return err
}

// Refusals changes whenever a kernel on c finds a guard revoked.
func (c *Context) Refusals() uint32 {
	return atomic.LoadUint32(&elem.Slice[uint32](c.kernels.refusals)[0])
}
