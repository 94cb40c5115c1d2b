package nccl

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/libnccl"
)

// patience bounds the waits for NCCL that nothing can interrupt. ncclCommAbort waits for the
// peers on the node, and with NCCL_COMM_BLOCKING=1 most calls wait for them too.
const patience = 500 * time.Millisecond

// A link is an NCCL communicator, and the thread that makes all calls on it. Before version
// 2.27, NCCL keeps a non-blocking call in its caller's thread-local storage until it has ended.
type link struct {
	gpu   *gpu.Context
	id    uint64
	work  chan func()
	ended chan struct{} // closed once the thread has freed everything
	err   error         // of that

	comm     libnccl.Comm // set by the thread
	joined   atomic.Bool  // comm is set
	queuing  atomic.Bool  // the thread is in Queue; whoever clears it decides what follows
	aborting sync.Once
}

// A step puts work on a stream: a group of NCCL's calls, or else something local. It refers
// to no memory of its call's, since the thread may outlast that.
type step struct {
	ops   []libnccl.Op
	local func() error
}

func newID(library libnccl.Library, c *gpu.Context) (id libnccl.ID, err error) {
	err = c.Do(func() (err error) {
		id, err = library.NewID()
		return err
	})
	return id, err
}

func newLink(c *gpu.Context, id libnccl.ID) *link {
	l := &link{gpu: c, work: make(chan func(), 1), ended: make(chan struct{})}
	for _, word := range id.Words {
		l.id = call.Mix(l.id, word)
	}
	l.id |= 1
	c.Retain()
	go l.serve()
	return l
}

func (l *link) serve() {
	runtime.LockOSThread() // for good, so that the thread and what NCCL keeps in it end here
	for f := range l.work {
		f()
	}
	l.abortComm()
	l.err = errors.Join(l.err, l.gpu.Release())
	close(l.ended)
}

func (l *link) abortComm() {
	l.aborting.Do(func() {
		if l.comm != nil {
			l.err = l.gpu.Do(l.comm.Abort)
		}
	})
}

// abort ends the links' kernels and frees them. What takes longer than patience goes on in
// the background; NCCL stops the kernels first.
func abort(links ...*link) (err error) {
	for _, l := range links {
		close(l.work)
	}
	timeout := time.After(patience)
	for _, l := range links {
		select {
		case <-l.ended:
			err = errors.Join(err, l.err)
		case <-timeout:
			return err
		}
	}
	return err
}

// do runs f on the thread. f watches ctx, but may be blocked inside NCCL. After an error the
// link must be aborted.
func (l *link) do(ctx context.Context, f func() error) error {
	result := make(chan error, 1)
	l.work <- func() { result <- l.gpu.Do(f) }
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-result:
		return err
	case <-time.After(patience):
	}
	if l.queuing.Swap(false) {
		go l.abortComm() // only that makes a blocking call return
		return ctx.Err()
	}
	if !l.joined.Load() { // it touches no buffer, and is aborted if it ever returns
		return ctx.Err()
	}
	return <-result
}

func (l *link) join(ctx context.Context, library libnccl.Library, id libnccl.ID, rank, ranks int) error {
	return l.do(ctx, func() (err error) {
		if l.comm, err = library.Join(id, rank, ranks); err != nil {
			return err
		}
		l.joined.Store(true)
		return l.awaitHost(ctx)
	})
}

// awaitHost waits until NCCL has finished the host's part of a call.
func (l *link) awaitHost(ctx context.Context) error {
	return gpu.Poll(ctx, func() (bool, error) {
		if err := l.comm.State(); !errors.Is(err, libnccl.ErrInProgress) {
			return true, err
		}
		return false, nil
	})
}

// run puts steps on s, and waits for them.
func (l *link) run(ctx context.Context, s driver.Stream, steps []step) error {
	return l.do(ctx, func() error {
		for _, st := range steps {
			if err := l.queue(ctx, s, st); err != nil {
				return err
			}
		}
		return gpu.Poll(ctx, func() (bool, error) {
			if done, err := l.gpu.StreamDone(s); done || err != nil {
				return done, err
			}
			return false, l.comm.State()
		})
	})
}

func (l *link) queue(ctx context.Context, s driver.Stream, st step) error {
	if st.local != nil {
		return st.local()
	}
	l.queuing.Store(true)
	err := ctx.Err() // checked after the store, so that do cannot miss a call that blocks
	if err == nil {
		err = l.comm.Queue(st.ops, s)
	}
	if !l.queuing.Swap(false) {
		return ctx.Err() // the communicator is being aborted, and must not be used again
	}
	if err != nil {
		return err
	}
	return l.awaitHost(ctx)
}
