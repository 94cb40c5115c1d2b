package gputest

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
)

var orderParts = []part{
	{"stream order", streamOrder},
	{"shared stream", sharedStream},
	{"calls do not wait", callsDoNotWait},
	{"opposite orders", oppositeOrders},
	{"reused addresses", reusedAddresses},
	{"reused foreign addresses", reusedForeignAddresses},
	{"split", split},
	{"ring", ring},
	{"matching", matching},
}

// late is long enough for a call that does not wait for a kernel to get ahead of it.
const late = 50 * time.Millisecond

func (r *Rank) sum(c *engine.Comm, x cuda.Slice[float32], s *cuda.Stream) {
	require.NoError(r, cuda.AllReduce(r.Ctx, c, x, x, engine.Sum, s))
}

// onAnotherThread runs f on a thread that has never used the GPU.
func onAnotherThread(f func()) {
	var done sync.WaitGroup
	done.Go(func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with f
		f()
	})
	done.Wait()
}

func streamOrder(r *Rank) {
	x, comm := r.Filled(1000, 0), r.NewStream()
	r.FillLate(x, r.Own(), late, r.Stream)
	onAnotherThread(func() { assert.NoError(r, cuda.AllReduce(r.Ctx, r.Comm, x, x, engine.Sum, r.Stream)) })
	r.Scale(x, 2, r.Stream)
	r.RequireAll(x, 2*r.Total())

	r.FillLate(x, r.Own(), late, r.Stream)
	require.NoError(r, comm.Wait(r.Stream))
	r.sum(r.Comm, x, comm)
	r.Scale(x, 3, comm)
	require.NoError(r, r.Stream.Wait(comm))
	r.Scale(x, 2, r.Stream)
	r.RequireAll(x, 6*r.Total())
	require.NoError(r, comm.Close())
}

// sharedStream lets two Streams stand for two libraries on one CUDA stream.
func sharedStream(r *Rank) {
	own := r.NewStream()
	other := r.Device.WrapStream(own.Handle())
	memory := r.Filled(1001, 0)
	x := cuda.Wrap[float32](r.Device, memory.Ptr()+4, 1000)
	for _, streams := range [][2]*cuda.Stream{{own, other}, {other, own}} {
		r.FillLate(x, r.Own(), late/5, streams[0])
		r.sum(r.Comm, x, streams[1])
		r.Scale(x, 2, streams[0])
		require.NoError(r, streams[0].Sync(r.Ctx))
		r.RequireAll(x, 2*r.Total())
	}
	require.NoError(r, other.Close())
	require.NoError(r, own.Close())
}

// callsDoNotWait has each rank call only after the one before it has returned.
func callsDoNotWait(r *Rank) {
	c, x, gone := r.Comm, r.Filled(100, r.Own()), r.Filled(100, r.Own())
	if c.Rank() > 0 {
		_, err := engine.Recv[byte](r.Ctx, c, nil, c.Rank()-1, 0)
		require.NoError(r, err)
	}
	r.sum(c, gone, r.Stream)
	require.NoError(r, cuda.Copy(x, gone, r.Stream))
	require.NoError(r, gone.Free())
	r.Scale(x, 2, r.Stream)
	r.sum(c, x, r.Stream)
	if c.Rank() < c.Size()-1 {
		require.NoError(r, engine.Send[byte](r.Ctx, c, nil, c.Rank()+1, 0))
	}
	r.RequireAll(x, 2*r.Total()*float32(c.Size()))
}

// oppositeOrders starts calls on two communicators in an order that differs
// between ranks, while memory is being freed, which stalls the GPU.
func oppositeOrders(r *Rank) {
	var stop atomic.Bool
	var freeing sync.WaitGroup
	defer freeing.Wait()
	defer stop.Store(true)
	freeing.Go(func() {
		for !stop.Load() {
			x, err := cuda.Alloc[byte](r.Device, 1<<10)
			assert.NoError(r, err)
			assert.NoError(r, x.Free())
			time.Sleep(100 * time.Microsecond)
		}
	})
	comms, streams := []*engine.Comm{r.Comm, r.Dup()}, []*cuda.Stream{r.Stream, r.NewStream()}
	defer comms[1].Close()
	n := 2 * r.chunkBytes() // 32 MiB on a GPU
	for range 3 {
		buffers := []cuda.Slice[float32]{r.Filled(n, r.Own()), r.Filled(n, -r.Own())}
		for k := range 2 {
			i := (k + r.Comm.Rank()) % 2
			r.sum(comms[i], buffers[i], streams[i])
		}
		require.NoError(r, streams[1].Sync(r.Ctx))
		r.RequireAll(buffers[0], r.Total())
		r.RequireAll(buffers[1], -r.Total())
		require.NoError(r, buffers[0].Free())
		require.NoError(r, buffers[1].Free())
	}
}

// reusedAddresses frees each buffer and gets its address again. The peers must
// not use a stale mapping, nor keep the memory alive with it until their next call.
func reusedAddresses(r *Rank) {
	free := func() int {
		_, _, err := r.Device.Memory() // which waits for this rank's frees
		require.NoError(r, err)
		require.NoError(r, r.Comm.Barrier(r.Ctx))
		free, _, err := r.Device.Memory()
		require.NoError(r, err)
		require.NoError(r, r.Comm.Barrier(r.Ctx))
		return free
	}
	large, before := 2*r.chunkBytes(), 0
	for round, n := range []int{large, 10, 10, 10, large, large, large / 2, 300, large, large} {
		x, err := cuda.Alloc[float32](r.Device, n)
		require.NoError(r, err)
		part := x.Slice(0, min(n, 1000))
		r.FillLate(part, float32(round)*r.Own(), 0, r.Stream)
		r.sum(r.Comm, part, r.Stream)
		r.RequireAll(part, float32(round)*r.Total())
		require.NoError(r, x.Free())
		if round == 0 {
			before = free()
		}
	}
	require.Less(r, before-free(), 4*large, "memory still in use")
}

// reusedForeignAddresses is for memory whose frees nobody reports.
func reusedForeignAddresses(r *Rank) {
	for round, n := range []int{100, 100, 1 << 19, 1 << 19, 100} {
		whole, free := r.Foreign(n)
		x := whole.Slice(0, 100)
		r.FillLate(x, float32(round)*r.Own(), 0, r.Stream)
		r.sum(r.Comm, x, r.Stream)
		r.RequireAll(x, float32(round)*r.Total())
		free()
	}
}

func split(r *Rank) {
	c, err := r.Comm.Split(r.Ctx, r.Comm.Rank()%2, -r.Comm.Rank())
	require.NoError(r, err)
	defer c.Close()
	x := r.Filled(100, float32(c.Rank()+1))
	r.sum(c, x, r.Stream)
	r.RequireAll(x, float32(c.Size()*(c.Size()+1)/2))
}

func ring(r *Rank) {
	c, n := r.Comm, r.Comm.Size()
	left, right := (c.Rank()+n-1)%n, (c.Rank()+1)%n
	for _, count := range []int{1, 1000, r.chunkBytes()/2 + 3} {
		values := func(rank int) []float32 {
			v := make([]float32, count)
			for i := range v {
				v[i] = float32(i + rank)
			}
			return v
		}
		x, y := Put(r, values(c.Rank())), r.Filled(count+2, -1)
		before := c.Stats()
		status, err := cuda.SendRecv(r.Ctx, c, y.Slice(1, count+2), x, left, 7, right, 7, r.Stream)
		require.NoError(r, err)
		require.Equal(r, engine.Status{Source: left, Tag: 7, Count: count}, status)
		require.True(r, slices.Equal(slices.Concat([]float32{-1}, values(left), []float32{-1}), Get(r, y)))
		require.Equal(r, int64(4*count*min(1, n-1)), c.Stats().BytesSent-before.BytesSent)
		require.Equal(r, int64(4*count*min(1, n-1)), c.Stats().BytesReceived-before.BytesReceived)

		_, err = cuda.SendRecv(r.Ctx, c, x, x, right, 8, left, 8, r.Stream)
		require.NoError(r, err)
		require.True(r, slices.Equal(values(right), Get(r, x)), "in place")
	}
}

// matching sends to rank 0, which is one of the senders, from streams that pass
// the calls in another order than they were made.
func matching(r *Rank) {
	c, slow := r.Comm, r.NewStream()
	first, second := r.Filled(3, 0), r.Filled(2, -r.Own())
	r.FillLate(first, r.Own(), late/5, slow)
	require.NoError(r, cuda.Send(r.Ctx, c, first, 0, 5, slow))
	require.NoError(r, cuda.Send(r.Ctx, c, second, 0, 5, r.Stream))
	require.NoError(r, cuda.Send(r.Ctx, c, cuda.Slice[float32]{}, 0, 6, r.Stream))
	if c.Rank() == 0 {
		x := r.Filled(3, 0)
		for range c.Size() {
			status, err := cuda.Recv(r.Ctx, c, x, engine.AnySource, 6, r.Stream)
			require.NoError(r, err)
			require.Zero(r, status.Count)
			from := status.Source
			probed, err := c.Probe(r.Ctx, from, engine.AnyTag)
			require.NoError(r, err)
			require.Equal(r, engine.Status{Source: from, Tag: 5, Count: 3}, probed)
			for range 2 {
				_, err = cuda.Recv(r.Ctx, c, x, from, engine.AnyTag, r.Stream)
				require.NoError(r, err)
			}
			own := float32(from + 1)
			require.Equal(r, []float32{-own, -own, own}, Get(r, x))
		}
	}
	require.NoError(r, slow.Close())
}
