package cuda

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/gpu/runtime"
)

// Stream is a sequence of work on a GPU: a CUDA stream, and in front of it a
// queue on the host, where work waits while a communication call is ahead of it.
type Stream runtime.Stream

func (s *Stream) internal() *runtime.Stream { return (*runtime.Stream)(s) }

// NewStream returns a stream that is not ordered with CUDA's default stream.
func (d *Device) NewStream() (*Stream, error) {
	s, err := d.internal().NewStream()
	return (*Stream)(s), failed("NewStream", err)
}

// WrapStream returns a Stream for another library's cudaStream_t, which it never
// destroys. 0 is the default stream. If the handle belongs to another context, or
// is cudaStreamPerThread, every use of the Stream says so.
//
// Communication calls on it wait until they have ended. To avoid that, make them
// on a new stream, and order the two with [Stream.Wait].
func (d *Device) WrapStream(handle uintptr) *Stream {
	return (*Stream)(d.internal().WrapStream(handle))
}

// Device returns the Device that s belongs to.
func (s *Stream) Device() *Device { return (*Device)(s.internal().Device()) }

// Handle returns s's cudaStream_t, for other libraries. It waits for the
// communication calls on s. As work can then reach the GPU past the queue, later
// calls wait as on a stream from [Device.WrapStream]. A closed Stream has handle 0.
//
// Handle does not report a failure, and other libraries' work is never skipped. So
// call [Stream.Sync] before the first Handle, if s has had communication calls.
func (s *Stream) Handle() uintptr { return s.internal().Handle() }

// Space makes s a matrix.Stream. Only package matrix has a use for its result.
func (s *Stream) Space() (device.Space, error) { return s.internal().Space() }

// Wait makes later work on s wait for what has been put on other so far, and
// take on its failure, if no Sync has reported that yet. If other libraries use s,
// it returns that failure instead.
func (s *Stream) Wait(other *Stream) error {
	return failed("Wait", s.internal().Wait(other.internal()))
}

// Sync waits for all that has been put on s, and returns the first failure since
// the last Sync. The work behind that failure has not run, and the error says so. If
// ctx ends first, the work goes on.
func (s *Stream) Sync(ctx context.Context) error { return failed("Sync", s.internal().Sync(ctx)) }

// Close waits for the calls on s, and unless s is wrapped for the GPU. It returns
// a failure that no Sync has reported, and may be repeated.
func (s *Stream) Close() error { return failed("Close", s.internal().Close()) }
