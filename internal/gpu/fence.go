package gpu

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// streams knows where this package's work on the GPU may be, so that it can be awaited
// without synchronizing the context. That would destroy another library's graph capture.
type streams struct {
	fencing sync.Mutex // held by Fence, which takes the events in shared for itself

	mu      sync.Mutex // guards the rest
	private map[driver.Stream]struct{}
	// shared has an event behind our last work on each stream that another library uses.
	// Such a stream may be capturing, or destroyed, by the time of a Fence.
	shared map[driver.Stream]driver.Event
}

// NewStream returns a stream that only this module uses, until NoteSharedWork.
func (c *Context) NewStream() (driver.Stream, error) { return c.track(c.Context.NewStream()) }

// NewPriorityStream is NewStream for kernels that go ahead of other streams'.
func (c *Context) NewPriorityStream() (driver.Stream, error) {
	return c.track(c.Context.NewPriorityStream())
}

func (c *Context) track(s driver.Stream, err error) (driver.Stream, error) {
	if err != nil {
		return 0, err
	}
	c.streams.mu.Lock()
	defer c.streams.mu.Unlock()
	if c.streams.private == nil {
		c.streams.private = map[driver.Stream]struct{}{}
	}
	c.streams.private[s] = struct{}{}
	return s, nil
}

// CloseStream destroys an idle stream from NewStream.
func (c *Context) CloseStream(s driver.Stream) error {
	c.blas.release(s)
	c.solvers.release(s)
	c.streams.mu.Lock()
	defer c.streams.mu.Unlock()
	delete(c.streams.private, s)
	return c.Context.CloseStream(s)
}

// NoteSharedWork makes Fence wait for what is on s now. From then on, s counts as a stream
// that another library uses, and all work that is left on it must be noted.
func (c *Context) NoteSharedWork(s driver.Stream) error {
	all := &c.streams
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.private, s)
	if capturing, err := c.Capturing(s); capturing || err != nil {
		return err
	}
	event, known := all.shared[s]
	if !known {
		var err error
		if event, err = c.NewEvent(); err != nil {
			return err
		}
		if all.shared == nil {
			all.shared = map[driver.Stream]driver.Event{}
		}
		all.shared[s] = event
	}
	return c.Record(event, s)
}

// Fence waits for all the work that this module has put on the GPU so far. It sleeps, as it
// is never urgent.
func (c *Context) Fence() error {
	const nap = 100 * time.Microsecond
	c.streams.fencing.Lock()
	defer c.streams.fencing.Unlock()
	events, err := c.markStreams()
	for _, e := range events {
		for done := false; !done && err == nil; {
			done, err = c.EventDone(e)
			if !done {
				time.Sleep(nap)
			}
		}
		err = cmp.Or(err, c.CloseEvent(e))
	}
	return err
}

// markStreams returns events behind all the work so far, even with an error.
func (c *Context) markStreams() ([]driver.Event, error) {
	all := &c.streams
	all.mu.Lock()
	defer all.mu.Unlock()
	events := slices.Collect(maps.Values(all.shared))
	clear(all.shared)
	for s := range all.private {
		e, err := c.NewEvent()
		if err != nil {
			return events, err
		}
		events = append(events, e)
		if err := c.Record(e, s); err != nil {
			return events, err
		}
	}
	return events, nil
}
