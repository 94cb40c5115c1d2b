package gpu

import (
	"cmp"
	"sync"
	"time"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// unmapTimeout is how long AwaitFrees waits for other processes to unmap.
const unmapTimeout = time.Second

// frees gives memory back to the driver in the background. An allocation first waits until
// other processes have unmapped it, and then for the work that is on the GPU.
type frees struct {
	worker sync.WaitGroup

	mu                sync.Mutex // guards the rest
	started, finished uint64
	unmapped          []driver.Region
	working           bool
	err               error // the first, which Release reports
}

func (c *Context) freeLater(r driver.Region) {
	f := &c.frees
	f.mu.Lock()
	f.started++
	f.mu.Unlock()
	c.exporter.Withdraw(r.ID, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.unmapped = append(f.unmapped, r)
		if !f.working {
			f.working = true
			f.worker.Go(c.freeUnmapped)
		}
	})
}

func (c *Context) freeUnmapped() {
	for batch := c.frees.next(0, nil); len(batch) > 0; {
		err := c.Fence()
		for _, r := range batch {
			err = cmp.Or(err, c.Free(r.Base))
			c.memory.forget(r.ID)
		}
		batch = c.frees.next(len(batch), err)
	}
}

// next notes the outcome of a batch, and returns the next. If that is empty, the worker ends.
func (f *frees) next(freed int, err error) []driver.Region {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.finished += uint64(freed)
	f.err = cmp.Or(f.err, err)
	batch := f.unmapped
	f.unmapped, f.working = nil, len(batch) > 0
	return batch
}

// AwaitFrees waits until the driver has got back what has been freed so far, apart from
// memory that a frozen process has mapped.
func (c *Context) AwaitFrees() {
	const nap = 50 * time.Microsecond
	f, start := &c.frees, time.Now()
	f.mu.Lock()
	wanted := f.started
	f.mu.Unlock()
	pending := func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return f.finished < wanted && (f.working || time.Since(start) < unmapTimeout)
	}
	for pending() {
		time.Sleep(nap)
	}
}

// finish is called once no more memory can arrive.
func (f *frees) finish() error {
	f.worker.Wait()
	return f.err
}
