//go:build mpi

// Command rdma runs two ranks over the stand-in for an RDMA card in card.c. With
// the argument "adopt" it starts MPI itself.
package main

/*
#cgo LDFLAGS: -lucs
#include <mpi.h>
#include <stdlib.h>
#include "card.h"

static int start(void) {
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &(int){0});
    return MPI_Comm_c2f(MPI_COMM_WORLD);
}
static void broadcast(float *buf, int n) { MPI_Bcast(buf, n, MPI_FLOAT, 0, MPI_COMM_WORLD); }
*/
import "C"

import (
	"context"
	"log"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/mpi"
	"github.com/lbcomm/lbcomm/internal/elem"
)

const (
	n      = 64 << 10 // elements of a buffer
	rounds = 6
)

var ctx = context.Background()

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// A verb makes a call on two buffers of n elements.
type verb func(dst, src []float32) error

func verbs(c *engine.Comm) map[string]verb {
	halves, peer := []int{n / 2, n / 2}, 1-c.Rank()
	return map[string]verb{
		"broadcast": func(dst, _ []float32) error { return engine.Broadcast(ctx, c, dst, 0) },
		"allgather": func(dst, src []float32) error { return engine.AllGather(ctx, c, dst, src[n/2:]) },
		"allgatherv": func(dst, src []float32) error {
			return engine.AllGatherV(ctx, c, dst, src[n/2:], engine.Blocks{Counts: halves})
		},
		"gather":        func(dst, src []float32) error { return engine.Gather(ctx, c, dst, src[n/2:], 0) },
		"scatter":       func(dst, src []float32) error { return engine.Scatter(ctx, c, dst[n/2:], src, 0) },
		"alltoall":      func(dst, src []float32) error { return engine.AllToAll(ctx, c, dst, src) },
		"allreduce":     func(dst, src []float32) error { return engine.AllReduce(ctx, c, dst, src, engine.Sum) },
		"our kernels":   func(dst, src []float32) error { return engine.AllReduce(ctx, c, dst, src, engine.Max) },
		"reduce":        func(dst, src []float32) error { return engine.Reduce(ctx, c, dst, src, engine.Sum, 0) },
		"reducescatter": func(dst, src []float32) error { return engine.ReduceScatter(ctx, c, dst[n/2:], src, engine.Sum) },
		"reducescatterv": func(dst, src []float32) error {
			return engine.ReduceScatterV(ctx, c, dst[n/2:], src, halves, engine.Sum)
		},
		"message": func(dst, src []float32) error {
			_, err := engine.SendRecv(ctx, c, dst, src, peer, 0, peer, 0)
			return err
		},
	}
}

// A memory makes a buffer, and a function after which its pages are gone.
type memory func() (buf []float32, free func())

func memories(c *engine.Comm) map[string]memory {
	return map[string]memory{
		"heap": func() ([]float32, func()) { return make([]float32, n), debug.FreeOSMemory },
		"Alloc": func() ([]float32, func()) {
			buf := must(engine.Alloc[float32](c, n))
			return buf, func() { must(0, engine.Free(c, buf)) }
		},
		"mmap": func() ([]float32, func()) {
			buf := must(syscall.Mmap(-1, 0, 4*n, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON))
			return elem.Slice[float32](buf), func() { must(0, syscall.Munmap(buf)) }
		},
	}
}

var serial float32

// fill writes what no buffer has held before.
func fill(buf []float32) []float32 {
	serial++
	for i := range buf {
		buf[i] = serial
	}
	return buf
}

// countStale calls v on new buffers again and again.
func countStale(v verb, m memory) C.long {
	before := C.card_count().stale
	for range rounds {
		dst, freeDst := m()
		src, freeSrc := m()
		must(0, v(fill(dst), fill(src)))
		freeDst()
		freeSrc()
	}
	return C.card_count().stale - before
}

// holdCleanups keeps the runtime from running cleanups, as a busy program may.
// It has one goroutine for them while GOMAXPROCS is below 8.
func holdCleanups() (release func()) {
	held, released := make(chan struct{}), make(chan struct{})
	runtime.AddCleanup(new([64]byte), func(int) { close(held); <-released }, 0)
	runtime.GC()
	<-held
	return func() { close(released) }
}

func checkNoneStale(c *engine.Comm) {
	defer holdCleanups()()
	for _, name := range slices.Sorted(maps.Keys(verbs(c))) {
		for _, kind := range slices.Sorted(maps.Keys(memories(c))) {
			if stale := countStale(verbs(c)[name], memories(c)[kind]); stale > 0 {
				log.Fatalf("%s on %s memory gave the card %d stale buffers", name, kind, stale)
			}
		}
	}
}

// checkUnpinned waits for the cleanups, and leaves room for the communicator's scratch memory.
func checkUnpinned() {
	for start := time.Now(); C.card_count().pinned > 4*n; {
		if time.Since(start) > 20*time.Second {
			log.Fatalf("%d bytes are still pinned", C.card_count().pinned)
		}
		runtime.GC()
		time.Sleep(time.Millisecond)
	}
}

func checkReuseHitsTheCache(c *engine.Comm, kind string) {
	buf, free := memories(c)[kind]()
	defer free()
	before := C.card_count().registrations
	for range 100 {
		must(0, engine.Broadcast(ctx, c, fill(buf), 0))
	}
	// A late cleanup of an earlier buffer at that address costs a registration.
	if got := C.card_count().registrations - before; got > 50 {
		log.Fatalf("100 broadcasts of one buffer of %s memory took %d registrations", kind, got)
	}
}

// checkCardCatchesPlainMPI shows the danger, and then that what the program's own
// calls leave in the cache does not reach lbcomm's.
func checkCardCatchesPlainMPI(c *engine.Comm) {
	plain := func(dst, _ []float32) error {
		C.broadcast((*C.float)(&dst[0]), C.int(len(dst)))
		return nil
	}
	kinds := memories(c)
	kinds["short heap"] = func() ([]float32, func()) { return make([]float32, 350), debug.FreeOSMemory }
	for _, kind := range []string{"heap", "short heap", "mmap"} {
		var stale C.long
		for range 4 {
			stale += countStale(plain, kinds[kind])
		}
		log.Printf("MPI_Bcast on %s memory: %d of %d buffers were stale", kind, stale, 4*rounds)
		if stale == 0 || countStale(verbs(c)["broadcast"], kinds[kind]) > 0 {
			log.Fatal("want some, and none in lbcomm's calls afterwards")
		}
	}
}

func main() {
	runtime.LockOSThread()
	var c *engine.Comm
	if slices.Contains(os.Args, "adopt") {
		c = must(mpi.Adopt(ctx, mpi.Handle(C.start()), engine.Config{}))
		defer C.exit(0) // MPICH has an exit handler, which Go's exit would skip
		defer C.MPI_Finalize()
	} else {
		c = must(engine.Init(ctx, engine.Config{Backend: "mpi"}))
	}
	C.card_open()
	checkNoneStale(c)
	checkUnpinned()
	checkReuseHitsTheCache(c, "heap")
	checkReuseHitsTheCache(c, "Alloc")
	checkCardCatchesPlainMPI(c)
	must(0, c.Close())
	must(0, mpi.Finalize())
}
