package cudriver

import (
	"fmt"
	"runtime"
	"sync"
	"time"
	"unsafe"

	"github.com/google/uuid"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/dynlib"
)

type context struct {
	handle  uintptr
	device  int32
	ordinal int
	name    string
	uuid    uuid.UUID
	popped  uintptr // written by the driver, and never read
}

func (c *context) Name() string    { return c.name }
func (c *context) UUID() uuid.UUID { return c.uuid }

var addressSpace = sync.OnceValue(uuid.New)

func (*context) AddressSpace() uuid.UUID { return addressSpace() }

func (*context) Tuning() driver.Tuning {
	return driver.Tuning{ChunkBytes: 4 << 20, ScratchBytes: 128 << 20, KernelTime: time.Second}
}

// Do leaves the thread as it found it, for other libraries. In its default capture mode, a
// thread that queries a stream or allocates destroys the captures of all other threads.
func (c *context) Do(f func() error) error {
	const relaxed = 2
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := check("cuCtxPushCurrent", cu.ctxPush.Call(c.handle)); err != nil {
		return err
	}
	mode := int32(relaxed)
	cu.exchangeCaptureMode.Call(uintptr(unsafe.Pointer(&mode)))
	err := f()
	cu.exchangeCaptureMode.Call(uintptr(unsafe.Pointer(&mode)))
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
	return check("cuDevicePrimaryCtxRelease", cu.primaryCtxRelease.Call(uintptr(c.device)))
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

func (c *context) Capturing(s driver.Stream) (capturing bool, err error) {
	err = c.Do(func() error {
		var status int32
		result := cu.streamIsCapturing.Call(uintptr(s), uintptr(unsafe.Pointer(&status)))
		// The default stream depends on every blocking stream, and so on their captures.
		capturing = result == streamCaptureImplicit || status != 0
		if capturing {
			return nil
		}
		return check("cuStreamIsCapturing", result)
	})
	return capturing, err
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
