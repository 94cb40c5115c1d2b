package nccl

import (
	"cmp"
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

// abortTimeout bounds the waits for NCCL that nothing can interrupt. ncclCommAbort waits for the
// peers on the node, and with NCCL_COMM_BLOCKING=1 most calls wait for them too.
const abortTimeout = 500 * time.Millisecond

// An ncclComm is an NCCL communicator, and the thread that makes all calls on it. Before version
// 2.27, NCCL keeps a non-blocking call in its caller's thread-local storage until it has ended.
type ncclComm struct {
	gpu   *gpu.Context
	id    uint64
	work  chan func()
	ended chan struct{} // closed once the thread has freed everything
	err   error         // of that

	handle   libnccl.Comm // set by the thread
	joined   atomic.Bool  // handle is set
	inCall   atomic.Bool  // the thread is in a call on handle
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

func newComm(c *gpu.Context, id libnccl.ID) *ncclComm {
	n := &ncclComm{gpu: c, work: make(chan func(), 1), ended: make(chan struct{})}
	for _, word := range id.Words {
		n.id = call.Mix(n.id, word)
	}
	n.id |= 1
	c.Retain()
	go n.serve()
	return n
}

func (n *ncclComm) serve() {
	runtime.LockOSThread() // for good, so that the thread and what NCCL keeps in it end here
	for f := range n.work {
		f()
	}
	n.abortComm()
	n.err = errors.Join(n.err, n.gpu.Release())
	close(n.ended)
}

func (n *ncclComm) abortComm() {
	n.aborting.Do(func() {
		if n.handle != nil {
			n.err = n.gpu.Do(n.handle.Abort)
		}
	})
}

// abort ends the kernels of comms, and frees them. What takes longer than abortTimeout goes on
// in the background; NCCL stops the kernels first.
func abort(comms ...*ncclComm) (err error) {
	for _, n := range comms {
		close(n.work)
	}
	timeout := time.After(abortTimeout)
	for _, n := range comms {
		select {
		case <-n.ended:
			err = errors.Join(err, n.err)
		case <-timeout:
			return err
		}
	}
	return err
}

// retire is abort for a caller that does not hold its rank's lock, so that other calls may have
// kernels running. Aborting frees memory, and so must wait for those.
func retire(comms []*ncclComm) error {
	if len(comms) == 0 {
		return nil
	}
	result := make(chan error, 1)
	go func() { result <- gpu.ChangeMemory(func() error { return abort(comms...) }) }()
	select {
	case err := <-result:
		return err
	case <-time.After(abortTimeout):
		return nil
	}
}

// do runs f on the thread. f watches ctx, but may be blocked inside NCCL, or in the driver behind
// something that waits for NCCL's kernel. After an error n must be aborted.
func (n *ncclComm) do(ctx context.Context, f func() error) error {
	result := make(chan error, 1)
	n.work <- func() { result <- n.gpu.Do(f) }
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-result:
		return err
	case <-time.After(abortTimeout):
	}
	if !n.joined.Load() { // it touches no buffer, and is aborted if it ever returns
		return ctx.Err()
	}
	go n.abortComm() // only that unblocks the thread
	if !n.inCall.Load() {
		<-result // it may be about to queue work on the buffers
	}
	return ctx.Err()
}

// call runs f, which uses n.handle. It fails once ctx has ended, since do may then abort the
// handle, and return without waiting for the thread.
func (n *ncclComm) call(ctx context.Context, f func() error) error {
	n.inCall.Store(true)
	err := ctx.Err() // checked after the store, so that do cannot miss a call that blocks
	if err == nil {
		err = f()
	}
	n.inCall.Store(false)
	return cmp.Or(ctx.Err(), err)
}

func (n *ncclComm) join(ctx context.Context, library libnccl.Library, id libnccl.ID, rank, ranks int) error {
	return n.do(ctx, func() (err error) {
		if n.handle, err = library.Join(id, rank, ranks); err != nil {
			return err
		}
		n.joined.Store(true)
		return n.awaitHost(ctx)
	})
}

// awaitHost waits until NCCL has finished the host's part of a call.
func (n *ncclComm) awaitHost(ctx context.Context) error {
	return gpu.Poll(ctx, func() (bool, error) {
		if err := n.call(ctx, n.handle.State); !errors.Is(err, libnccl.ErrInProgress) {
			return true, err
		}
		return false, nil
	})
}

// run puts steps on s, and waits for them.
func (n *ncclComm) run(ctx context.Context, s driver.Stream, steps []step) error {
	return n.do(ctx, func() error {
		for _, st := range steps {
			if err := n.queue(ctx, s, st); err != nil {
				return err
			}
		}
		return gpu.Poll(ctx, func() (bool, error) {
			if done, err := n.gpu.StreamDone(s); done || err != nil {
				return done, err
			}
			return false, n.call(ctx, n.handle.State)
		})
	})
}

func (n *ncclComm) queue(ctx context.Context, s driver.Stream, st step) error {
	if st.local != nil {
		return st.local()
	}
	if err := n.call(ctx, func() error { return n.handle.Queue(st.ops, s) }); err != nil {
		return err
	}
	return n.awaitHost(ctx)
}
