package gputest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// In each of these parts the last rank is at fault.
var failureParts = []part{
	{"freed buffer", func(r *Rank) {
		x := r.Filled(10, 1)
		if r.isLast() {
			require.NoError(r, x.Free())
		}
		r.requireFailure(cuda.AllReduce(r.Ctx, r.Comm, x, x, engine.Sum, r.Stream), engine.ErrInvalid, "has been freed")
	}},
	{"wrong length", func(r *Rank) {
		x := r.Filled(10, 1)
		dst := x
		if r.isLast() {
			dst = x.Slice(0, 9)
		}
		r.requireFailure(cuda.AllReduce(r.Ctx, r.Comm, dst, x, engine.Sum, r.Stream), engine.ErrInvalid, "dst has 9 elements")
	}},
	{"host and device", withPeers(func(r *Rank) {
		x := r.Filled(10, 1)
		if host := make([]float32, 10); r.isLast() {
			r.requireFailure(engine.AllReduce(r.Ctx, r.Comm, host, host, engine.Sum), engine.ErrMismatch, "device memory")
		} else {
			r.requireFailure(cuda.AllReduce(r.Ctx, r.Comm, x, x, engine.Sum, r.Stream), engine.ErrMismatch, "device memory")
		}
	})},
	{"device message to a host receive", withPeers(func(r *Rank) {
		if r.isLast() {
			_, err := engine.Recv(r.Ctx, r.Comm, make([]float32, 10), 0, 0)
			r.requireFailure(err, engine.ErrMismatch, "device memory")
		} else {
			err := cuda.Send(r.Ctx, r.Comm, r.Filled(10, 1), r.Comm.Size()-1, r.Comm.Rank(), r.Stream)
			// A rank that only sent may learn of it at a later call.
			r.requireFailure(errors.Join(err, r.Comm.Barrier(r.Ctx)), engine.ErrMismatch, "device memory")
		}
	})},
	{"unequal counts", withPeers(func(r *Rank) {
		x := r.Filled(10, 1)
		if r.isLast() {
			x = x.Slice(0, 8)
		}
		r.requireFailure(cuda.Broadcast(r.Ctx, r.Comm, x, 0, r.Stream), engine.ErrMismatch, "8")
	})},
	{"unequal blocks", withPeers(func(r *Rank) {
		n := r.Comm.Size()
		send, recv := engine.Blocks{Counts: slices.Repeat([]int{2}, n)}, engine.Blocks{Counts: slices.Repeat([]int{2}, n)}
		if r.isLast() {
			send.Counts[0] = 0
		}
		err := cuda.AllToAllV(r.Ctx, r.Comm, r.Filled(2*n, 0), r.Filled(2*n, 1), recv, send, r.Stream)
		r.requireFailure(err, engine.ErrMismatch, "sends 0 elements to rank 0, which expects 2")
	})},
	{"abort", withPeers(func(r *Rank) {
		x := r.Filled(10, 1)
		if r.isLast() {
			r.Comm.Abort(errors.New("on purpose"))
			return
		}
		first := cuda.AllReduce(r.Ctx, r.Comm, x, x, engine.Sum, r.Stream)
		second := cuda.Broadcast(r.Ctx, r.Comm, x, 0, r.Stream)
		r.requireFailure(errors.Join(first, second), engine.ErrAborted, "on purpose")
	})},
	{"deadline", withPeers(func(r *Rank) {
		if !r.isLast() {
			ctx, cancel := context.WithTimeout(r.Ctx, 20*time.Millisecond)
			defer cancel()
			x := r.Filled(10, 1)
			r.requireFailure(cuda.AllReduce(ctx, r.Comm, x, x, engine.Sum, r.Stream), context.DeadlineExceeded, "")
		}
	})},
	{"work behind a failure", withPeers(func(r *Rank) {
		x, y, other := r.Filled(10, 1), r.Filled(10, 1), r.Dup()
		defer other.Close()
		if r.isLast() {
			r.Comm.Abort(errors.New("on purpose"))
			r.requireFailure(cuda.AllReduce(r.Ctx, other, y, y, engine.Sum, r.Stream), engine.ErrAborted, "on purpose")
			return
		}
		require.NoError(r, cuda.AllReduce(r.Ctx, r.Comm, x, x, engine.Sum, r.Stream))
		r.Scale(y, 2, r.Stream)
		require.NoError(r, cuda.AllReduce(r.Ctx, other, x, x, engine.Sum, r.Stream))
		require.ErrorIs(r, cuda.Download(make([]float32, 10), y, r.Stream), engine.ErrAborted)
		r.Scale(y, 2, r.Stream) // once the failure is there
		r.requireFailure(nil, engine.ErrAborted, "later work on the stream did not run")
		r.Scale(y, 3, r.Stream)
		r.RequireAll(y, 3)
	})},
	{"cancelled receive", func(r *Rank) {
		x := r.Filled(10, r.Own())
		ctx, cancel := context.WithTimeout(r.Ctx, time.Millisecond)
		defer cancel()
		_, err := cuda.Recv(ctx, r.Comm, x, engine.AnySource, 0, r.Stream)
		require.ErrorIs(r, err, context.DeadlineExceeded)
		r.sum(r.Comm, x, r.Stream)
		r.RequireAll(x, r.Total())
	}},
}

func withPeers(run func(*Rank)) func(*Rank) {
	return func(r *Rank) {
		if r.Comm.Size() > 1 {
			run(r)
		}
	}
}

func (r *Rank) isLast() bool { return r.Comm.Rank() == r.Comm.Size()-1 }

func (r *Rank) requireFailure(returned, sentinel error, text string) {
	err := r.Outcome(returned)
	require.ErrorIs(r, err, sentinel, r.Comm.Name())
	require.ErrorContains(r, err, text, r.Comm.Name())
	require.ErrorAs(r, err, new(*engine.OpError))
}

// SumForEver is the Program for KillOne.
var SumForEver = Program("sum for ever", func(r *Rank) {
	x := r.Filled(16<<20, 0)
	for round := 0; ; round++ {
		if err := r.Outcome(cuda.AllReduce(r.Ctx, r.Comm, x, x, engine.Sum, r.Stream)); err != nil {
			require.ErrorIs(r, err, engine.ErrPeerLost)
			break
		}
		if round == 10 {
			fmt.Println("under way")
		}
	}
	r.RequireAll(r.Filled(10, 3), 3) // the GPU still works
})

// KillOne kills a rank of SumForEver, and requires the others to end well.
func KillOne(t testing.TB, job procs.Job, victim int) {
	ctx := testkit.Context(t)
	require.NoError(t, job[victim].Await(ctx, "under way"))
	require.NoError(t, job[victim].Process.Kill())
	require.NoError(t, slices.Concat(job[:victim], job[victim+1:]).Wait(ctx))
}
