package cudriver

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"

	"github.com/google/uuid"

	"github.com/lbcomm/lbcomm/internal/gpu/dynlib"
)

type context struct {
	handle  uintptr
	device  int32
	ordinal int
	name    string
	uuid    uuid.UUID
	popped  uintptr // written by the driver, and never read

	blasMu sync.Mutex // guards blas, and the stream that its handle is set to
	blas   *cublas    // nil until LoadBLAS
}

func (c *context) Name() string    { return c.name }
func (c *context) UUID() uuid.UUID { return c.uuid }

// Do leaves the thread's context as it found it, for other libraries.
func (c *context) Do(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := check("cuCtxPushCurrent", cu.ctxPush.Call(c.handle)); err != nil {
		return err
	}
	err := f()
	cu.ctxPop.Call(uintptr(unsafe.Pointer(&c.popped)))
	return err
}

// call calls the named driver function in the context.
//
//go:uintptrescapes
func (c *context) call(name string, f dynlib.Func, args ...uintptr) error {
	return c.Do(func() error { return check(name, f.Call(args...)) })
}

// done calls a function that tells whether work has ended.
func (c *context) done(name string, query dynlib.Func, handle uintptr) (done bool, err error) {
	err = c.Do(func() error {
		result := query.Call(handle)
		if result == notReady {
			return nil
		}
		done = result == 0
		return check(name, result)
	})
	return done, err
}

func (c *context) Close() error {
	return errors.Join(c.closeBLAS(), check("cuDevicePrimaryCtxRelease", cu.primaryCtxRelease.Call(uintptr(c.device))))
}

func (c *context) Memory() (free, total int, err error) {
	err = c.call("cuMemGetInfo", cu.memGetInfo, uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
	return free, total, err
}

func (c *context) Alloc(bytes int) (p driver.Ptr, err error) {
	err = c.call("cuMemAlloc", cu.memAlloc, uintptr(unsafe.Pointer(&p)), uintptr(bytes))
	return p, err
}

func (c *context) Free(base driver.Ptr) error {
	// cuMemFree waits too, but does not promise to.
	waited := c.call("cuCtxSynchronize", cu.ctxSynchronize)
	return errors.Join(waited, c.call("cuMemFree", cu.memFree, uintptr(base)))
}

func (c *context) Describe(p driver.Ptr) (driver.Region, error) {
	const (
		memoryType, bufferID, isManaged, deviceOrdinal = 2, 7, 8, 9
		isIPCCapable, rangeStart, rangeSize            = 10, 11, 12
		deviceMemory                                   = 2
	)
	// Each answer is of eight bytes at most, and little-endian.
	query := new(struct {
		attributes [7]int32
		answers    [7]uint64
		pointers   [7]*uint64
	})
	query.attributes = [...]int32{memoryType, bufferID, isManaged, deviceOrdinal, isIPCCapable, rangeStart, rangeSize}
	for i := range query.pointers {
		query.pointers[i] = &query.answers[i]
	}
	err := c.call("cuPointerGetAttributes", cu.pointerAttribute,
		uintptr(len(query.attributes)), uintptr(unsafe.Pointer(&query.attributes)), uintptr(unsafe.Pointer(&query.pointers)), uintptr(p))
	a := query.answers
	kind, id, managed, ordinal, exportable, base, size := a[0], a[1], a[2] != 0, int(int32(a[3])), a[4] != 0, a[5], a[6]
	switch {
	case err != nil:
		return driver.Region{}, err
	case kind == 0:
		return driver.Region{}, fmt.Errorf("address %#x is not device memory, or has been freed", p)
	case kind == deviceMemory && !managed && ordinal != c.ordinal:
		return driver.Region{}, fmt.Errorf("address %#x is on GPU %d, not on GPU %d", p, ordinal, c.ordinal)
	}
	return driver.Region{Base: driver.Ptr(base), Size: int(size), ID: id, Exportable: exportable && kind == deviceMemory && !managed}, nil
}

func (c *context) Export(base driver.Ptr) (h driver.IPCHandle, err error) {
	err = c.call("cuIpcGetMemHandle", cu.ipcGet, uintptr(unsafe.Pointer(&h)), uintptr(base))
	return h, err
}

func (c *context) Import(h driver.IPCHandle) (base driver.Ptr, err error) {
	const lazyEnablePeerAccess = 1 // the only value allowed
	err = c.Do(func() error { return check("cuIpcOpenMemHandle", cu.openIPCHandle(&base, h, lazyEnablePeerAccess)) })
	return base, err
}

func (c *context) Unimport(base driver.Ptr) error {
	return c.call("cuIpcCloseMemHandle", cu.ipcClose, uintptr(base))
}

func (c *context) AllocPinned(bytes int) ([]byte, error) {
	var p *byte
	if err := c.call("cuMemHostAlloc", cu.memHostAlloc, uintptr(unsafe.Pointer(&p)), uintptr(bytes), 0); err != nil {
		return nil, err
	}
	return unsafe.Slice(p, bytes), nil
}

func (c *context) FreePinned(b []byte) error {
	return c.call("cuMemFreeHost", cu.memFreeHost, uintptr(unsafe.Pointer(&b[0])))
}

func (c *context) NewStream() (driver.Stream, error) { return c.newStream(0) }

// NewPriorityStream asks for the next higher priority than the default, which is 0.
func (c *context) NewPriorityStream() (driver.Stream, error) { return c.newStream(-1) }

func (c *context) newStream(priority int) (s driver.Stream, err error) {
	const nonBlocking = 1 // not ordered with the default stream
	err = c.call("cuStreamCreateWithPriority", cu.streamCreate, uintptr(unsafe.Pointer(&s)), nonBlocking, uintptr(priority))
	return s, err
}

func (c *context) CheckStream(s driver.Stream) error {
	var owner uintptr
	if err := c.call("cuStreamGetCtx", cu.streamGetCtx, uintptr(s), uintptr(unsafe.Pointer(&owner))); err != nil {
		return err
	}
	if owner != c.handle {
		return fmt.Errorf("stream %#x does not belong to the primary context of GPU %d", s, c.ordinal)
	}
	return nil
}

func (c *context) StreamDone(s driver.Stream) (bool, error) {
	return c.done("cuStreamQuery", cu.streamQuery, uintptr(s))
}

func (c *context) CloseStream(s driver.Stream) error {
	return c.call("cuStreamDestroy", cu.streamDestroy, uintptr(s))
}

func (c *context) NewEvent() (e driver.Event, err error) {
	const disableTiming = 2
	err = c.call("cuEventCreate", cu.eventCreate, uintptr(unsafe.Pointer(&e)), disableTiming)
	return e, err
}

func (c *context) Record(e driver.Event, s driver.Stream) error {
	return c.call("cuEventRecord", cu.eventRecord, uintptr(e), uintptr(s))
}

func (c *context) EventDone(e driver.Event) (bool, error) {
	return c.done("cuEventQuery", cu.eventQuery, uintptr(e))
}

func (c *context) WaitEvent(s driver.Stream, e driver.Event) error {
	return c.call("cuStreamWaitEvent", cu.streamWaitEvent, uintptr(s), uintptr(e), 0)
}

func (c *context) CloseEvent(e driver.Event) error {
	return c.call("cuEventDestroy", cu.eventDestroy, uintptr(e))
}

func (c *context) Upload(dst driver.Ptr, src []byte, s driver.Stream) error {
	return c.call("cuMemcpyHtoDAsync", cu.upload, uintptr(dst), uintptr(unsafe.Pointer(&src[0])), uintptr(len(src)), uintptr(s))
}

func (c *context) Download(dst []byte, src driver.Ptr, s driver.Stream) error {
	return c.call("cuMemcpyDtoHAsync", cu.download, uintptr(unsafe.Pointer(&dst[0])), uintptr(src), uintptr(len(dst)), uintptr(s))
}

func (c *context) Copy(dst, src driver.Ptr, bytes int, s driver.Stream) error {
	return c.call("cuMemcpyDtoDAsync", cu.copy, uintptr(dst), uintptr(src), uintptr(bytes), uintptr(s))
}

func (c *context) Zero(dst driver.Ptr, bytes int, s driver.Stream) error {
	return c.call("cuMemsetD8Async", cu.memset, uintptr(dst), 0, uintptr(bytes), uintptr(s))
}
