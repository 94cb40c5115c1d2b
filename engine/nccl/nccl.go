// Package nccl lets the site's NCCL carry the data of package cuda, over NVLink
// and InfiniBand. Import it, and choose it in engine.Config or with
// LBCOMM_GPU_BACKEND:
//
//	import _ "github.com/lbcomm/lbcomm/engine/nccl"
//
//	c, err := engine.Init(ctx, engine.Config{GPUBackend: "nccl"})
//
// It loads libnccl.so.2, version 2.14 or later, at the first device call. Calls
// are checked, counted, timed out and aborted as with the built-in routes.
//
// NCCL itself reduces only where it keeps the number rules: Sum, Prod, Min and
// Max of the integer types it has, and Sum and Avg of float32 and float64, which
// may then differ in rounding, unless Reproducible is set. Otherwise it carries
// bytes for lbcomm's kernels.
//
// NCCL's kernels wait for their peers, and two of them can deadlock. So a rank
// runs one at a time, and the ranks agree on the host that all are free before
// they launch. Calls on different communicators thus still finish in any order,
// but do not overlap. A rank needs a GPU of its own, and keeps to one GPU for
// each communicator.
package nccl

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/libnccl"
)

func init() {
	gpu.NewNCCL = func(info *call.Info, builtin gpu.Backend) (gpu.Backend, error) {
		if err := libnccl.System.Load(); err != nil {
			return nil, err
		}
		return &backend{info: info, builtin: builtin, turn: turnOf(info.Members[info.Rank].World), pairs: map[int]*link{}}, nil
	}
}

// backend is the NCCL side of one communicator.
type backend struct {
	info    *call.Info
	builtin gpu.Backend
	turn    turn

	// The links are made on first use, by whoever has the turn. Messages have
	// links of their own, because making the one for all takes all ranks.
	all   *link
	pairs map[int]*link // by peer
}

// Close needs no peer: every call has ended with word that its data arrived.
func (b *backend) Close() error {
	err := errors.Join(b.builtin.Close(), b.all.abort())
	for _, l := range b.pairs {
		err = errors.Join(err, l.abort())
	}
	return err
}

// turn is a rank's right to use NCCL, which it holds by sending.
type turn chan struct{}

var turns sync.Map // world rank → turn

func turnOf(worldRank int) turn {
	t, _ := turns.LoadOrStore(worldRank, make(turn, 1))
	return t.(turn)
}

func (t turn) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t turn) end() { <-t }

// link is an NCCL communicator. Any failure ends it.
type link struct {
	gpu  *gpu.Context
	comm libnccl.Comm // nil once aborted
}

func newID(gc *gpu.Context) (id libnccl.ID, err error) {
	err = gc.Do(func() (err error) {
		id, err = libnccl.System.NewID()
		return err
	})
	return id, err
}

func join(ctx context.Context, gc *gpu.Context, id libnccl.ID, rank, ranks int) (*link, error) {
	l := &link{gpu: gc}
	err := gc.Do(func() (err error) {
		l.comm, err = libnccl.System.Join(id, rank, ranks)
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := l.settle(ctx); err != nil {
		return nil, cmp.Or(err, l.abort())
	}
	return l, nil
}

func (l *link) abort() error {
	if l == nil || l.comm == nil {
		return nil
	}
	comm := l.comm
	l.comm = nil
	return l.gpu.Do(comm.Abort)
}

// settle waits until NCCL has finished the host's part of a call.
func (l *link) settle(ctx context.Context) error {
	return gpu.Poll(ctx, func() (bool, error) {
		if err := l.gpu.Do(l.comm.State); !errors.Is(err, libnccl.ErrInProgress) {
			return true, err
		}
		return false, nil
	})
}

// queue puts ops on s.
func (l *link) queue(ctx context.Context, s driver.Stream, ops ...libnccl.Op) error {
	if len(ops) == 0 {
		return nil
	}
	if err := l.gpu.Do(func() error { return l.comm.Queue(ops, s) }); err != nil {
		return err
	}
	return l.settle(ctx)
}

// run waits for what work puts on s. If either fails, it aborts the link, which
// ends NCCL's kernels.
func (l *link) run(ctx context.Context, gc *gpu.Context, s driver.Stream, work func() error) error {
	if l.comm == nil {
		return errors.New("NCCL has been aborted after an earlier failure")
	}
	if gc != l.gpu {
		return errors.New("the stream is on another GPU than this communicator's first; NCCL ties a communicator to one")
	}
	err := work()
	if err == nil {
		err = gpu.Poll(ctx, func() (bool, error) {
			if done, err := gc.StreamDone(s); done || err != nil {
				return done, err
			}
			return false, gc.Do(l.comm.State)
		})
	}
	if err != nil {
		return gc.Finish(s, cmp.Or(err, l.abort()))
	}
	return nil
}
