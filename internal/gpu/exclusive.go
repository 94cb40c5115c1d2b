package gpu

import (
	"context"
	"sync/atomic"

	"github.com/google/uuid"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// memoryChanges is positive while so many goroutines allocate or free, and negative while
// so many calls have kernels that wait for other ranks. The two exclude each other in a
// process: the driver may make a change wait for such a kernel, and hold a lock meanwhile
// that the awaited rank needs for its launch.
var memoryChanges atomic.Int64

// tryEnter adds side, which is 1 or −1, to memoryChanges unless the other side is in.
func tryEnter(side int64) bool {
	for {
		n := memoryChanges.Load()
		if n*side < 0 {
			return false
		}
		if memoryChanges.CompareAndSwap(n, n+side) {
			return true
		}
	}
}

// ChangeMemory runs f, which allocates, frees or waits for the whole GPU. Calls may nest.
func ChangeMemory(f func() error) error {
	_ = Poll(context.Background(), func() (bool, error) { return tryEnter(1), nil }) // it cannot fail
	defer memoryChanges.Add(-1)
	return f()
}

// BlockAllocations makes the process's allocations and frees wait until UnblockAllocations.
// It comes before kernels that wait for other ranks, and waits for the changes under way.
func BlockAllocations(ctx context.Context) error {
	return Poll(ctx, func() (bool, error) { return tryEnter(-1), nil })
}

// UnblockAllocations follows a BlockAllocations that has succeeded.
func UnblockAllocations() { memoryChanges.Add(1) }

// changeMemoryFor is ChangeMemory for a function that has a result.
func changeMemoryFor[T any](f func() (T, error)) (result T, err error) {
	err = ChangeMemory(func() error {
		result, err = f()
		return err
	})
	return result, err
}

// exclusive is a driver whose calls that change memory or load code go through ChangeMemory.
type exclusive struct{ driver.Context }

func (c exclusive) Alloc(bytes int) (driver.Ptr, error) {
	return changeMemoryFor(func() (driver.Ptr, error) { return c.Context.Alloc(bytes) })
}

func (c exclusive) Free(base driver.Ptr) error {
	return ChangeMemory(func() error { return c.Context.Free(base) })
}

func (c exclusive) Import(h driver.IPCHandle) (driver.Ptr, error) {
	return changeMemoryFor(func() (driver.Ptr, error) { return c.Context.Import(h) })
}

func (c exclusive) Unimport(base driver.Ptr) error {
	return ChangeMemory(func() error { return c.Context.Unimport(base) })
}

func (c exclusive) AllocPinned(bytes int) ([]byte, error) {
	return changeMemoryFor(func() ([]byte, error) { return c.Context.AllocPinned(bytes) })
}

func (c exclusive) FreePinned(b []byte) error {
	return ChangeMemory(func() error { return c.Context.FreePinned(b) })
}

func (c exclusive) Register(b []byte) error {
	return ChangeMemory(func() error { return c.Context.Register(b) })
}

func (c exclusive) Unregister(b []byte) error {
	return ChangeMemory(func() error { return c.Context.Unregister(b) })
}

func (c exclusive) EnablePeer(gpu uuid.UUID) error {
	return ChangeMemory(func() error { return c.Context.EnablePeer(gpu) })
}

func (c exclusive) LoadModule(ptx string) (driver.Module, error) {
	return changeMemoryFor(func() (driver.Module, error) { return c.Context.LoadModule(ptx) })
}

func (c exclusive) CloseModule(m driver.Module) error {
	return ChangeMemory(func() error { return c.Context.CloseModule(m) })
}

func (c exclusive) Function(m driver.Module, name string) (driver.Function, error) {
	return changeMemoryFor(func() (driver.Function, error) { return c.Context.Function(m, name) })
}

func (c exclusive) NewBLAS() (driver.BLAS, error) { return changeMemoryFor(c.Context.NewBLAS) }

func (c exclusive) NewSolver() (driver.Solver, error) { return changeMemoryFor(c.Context.NewSolver) }
