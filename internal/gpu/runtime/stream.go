package runtime

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

var (
	errNilStream    = invalid("the Stream is nil")
	errStreamClosed = closedError("the Stream is closed")
	errCapturing    = invalid("the stream is capturing a graph, which cannot record communication, waiting or a call that allocates; make the call outside the capture")
)

// Stream is a sequence of work on a GPU: a CUDA stream, and in front of it a
// queue on the host, where work waits while a communication call is ahead of it.
type Stream struct {
	device  *Device
	handle  driver.Stream
	wrapped bool
	spare   gpu.Pool // matrix memory that later work on this stream may reuse
	side    sideStream
	users   sync.WaitGroup // goroutines that use handle outside mu and the queue
	closing sync.WaitGroup // the first Close, for which a second one waits

	open    context.Context // ends when the Close of the stream or its Device begins
	endOpen context.CancelFunc

	// enqueued counts the times that work was left on handle, and completed how many of
	// them are known to be done. Asking the driver takes microseconds.
	enqueued, completed atomic.Uint64
	shared              atomic.Bool // others can put work on handle, past the queue; set under mu

	mu       sync.Mutex
	unusable error // why the stream takes no work
	queue    []*step
	running  bool // a goroutine is running the first step
	kicked   bool // a goroutine is on its way to the queue
	sweeping bool // a sweep is due
	inline   inlineHeuristic
	failure  error // the first since the last Sync
	skipped  int   // pieces of work that did not run because of it
	skips    int   // all that ever did not run
	skipping error // the failure that caused the last of those
}

// NewStream returns a stream that is not ordered with CUDA's default stream.
func (d *Device) NewStream() (*Stream, error) { return d.newStream(false) }

func (d *Device) newStream(highPriority bool) (*Stream, error) {
	s := &Stream{device: d}
	err := d.use(func() (err error) {
		create := d.gpu.NewStream
		if highPriority {
			create = d.gpu.NewPriorityStream
		}
		if s.handle, err = create(); err == nil {
			d.adopt(s)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// WrapStream returns a Stream for another library's cudaStream_t, which it never
// destroys. 0 is the default stream. If the handle belongs to another context, or
// is cudaStreamPerThread, every use of the Stream says so.
//
// Communication calls on it wait until they have ended. To avoid that, make them
// on a new stream, and order the two with [Stream.Wait].
func (d *Device) WrapStream(handle uintptr) *Stream {
	s := &Stream{device: d, handle: driver.Stream(handle), wrapped: true}
	s.shared.Store(true)
	s.unusable = d.use(func() error {
		if s.handle == driver.PerThreadStream {
			return invalid("cudaStreamPerThread cannot be wrapped, as goroutines change threads; pass a stream that was created, or 0")
		}
		if err := d.gpu.CheckStream(s.handle); err != nil {
			return invalid("%v", err)
		}
		d.adopt(s)
		return nil
	})
	return s
}

func (d *Device) adopt(s *Stream) {
	s.open, s.endOpen = context.WithCancel(context.Background())
	d.locked(func() { d.streams[s] = struct{}{} })
}

// Device returns the Device that s belongs to.
func (s *Stream) Device() *Device {
	if s == nil {
		return nil
	}
	return s.device
}

// Handle returns s's cudaStream_t, for other libraries. It waits for the
// communication calls on s. As work can then reach the GPU past the queue, later
// calls wait as on a stream from [Device.WrapStream]. A closed Stream has handle 0.
//
// Handle does not report a failure, and other libraries' work is never skipped. So
// call [Stream.Sync] before the first Handle, if s has had communication calls.
func (s *Stream) Handle() uintptr {
	if s.lock() != nil {
		return 0
	}
	again := s.shared.Swap(true)
	last := s.last()
	s.runHere(nil)
	s.mu.Unlock()
	<-last.passed()
	if !again {
		_ = s.device.gpu.NoteSharedWork(s.handle) // it fails only with the context, which the next call reports
	}
	return uintptr(s.handle)
}

// Sync waits for all that has been put on s, and returns the first failure since
// the last Sync. If ctx ends first, the work goes on.
func (s *Stream) Sync(ctx context.Context) error {
	return s.whenIdle(ctx, s.takeFailure)
}

// whenIdle runs f on this goroutine once all that has been put on s is done.
func (s *Stream) whenIdle(ctx context.Context, f func() error) error {
	if ctx == nil {
		return invalid("the context is nil")
	}
	if err := s.lockUncaptured(); err != nil {
		return err
	}
	s.users.Add(1)
	defer s.users.Done()
	s.inline.noteWait()
	last := s.last()
	s.runHere(ctx.Done())
	waiting := len(s.queue) > 0
	s.mu.Unlock()
	if waiting {
		select {
		case <-last.passed():
		case <-ctx.Done():
			if err := s.giveUp(ctx); err != nil {
				return err
			}
		}
	}
	if err := s.await(ctx, ctx); err != nil {
		return err
	}
	return f()
}

// giveUp returns the error of a wait whose context has ended, or nil if the queue
// is empty by now. A call with that context is about to end too, and its error
// names the ranks at fault.
func (s *Stream) giveUp(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var failure error
	if len(s.queue) > 0 && s.queue[0].cancelled == ctx.Done() {
		first := s.queue[0]
		s.mu.Unlock()
		<-first.done
		s.mu.Lock()
		failure = first.err
	}
	if len(s.queue) == 0 {
		return nil
	}
	return cmp.Or(failure, ctx.Err())
}

// knownIdle reports, without asking the driver, that the GPU has done all that is on s.handle.
func (s *Stream) knownIdle() bool { return s.enqueued.Load() == s.completed.Load() && !s.shared.Load() }

// await waits until the GPU has done what is on s.handle, or either context ends.
func (s *Stream) await(ctx, alive context.Context) error {
	if s.knownIdle() {
		return nil
	}
	enqueued := s.enqueued.Load()
	err := gpu.Poll(ctx, func() (bool, error) {
		if done, err := s.device.gpu.StreamDone(s.handle); done || err != nil {
			return done, err
		}
		return false, alive.Err()
	})
	if err == nil {
		s.completed.Store(enqueued)
	}
	return err
}

// Close waits for the calls on s, and unless s is wrapped for the GPU. It returns
// a failure that no Sync has reported, and may be repeated.
func (s *Stream) Close() error {
	if s.lock() != nil {
		if s != nil {
			s.closing.Wait()
		}
		return nil
	}
	s.unusable = errStreamClosed
	s.endOpen()
	s.closing.Add(1)
	defer s.closing.Done()
	last := s.last()
	s.runHere(nil)
	s.mu.Unlock()
	<-last.passed()
	s.users.Wait()

	d := s.device
	err := s.takeFailure()
	if !s.wrapped { // whose owner may have destroyed it
		err = cmp.Or(d.gpu.Finish(s.handle, err), d.gpu.CloseStream(s.handle))
	}
	err = cmp.Or(err, s.side.close(), s.spare.Drain())
	d.locked(func() { delete(d.streams, s) })
	return err
}
