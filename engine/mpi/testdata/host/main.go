//go:build mpi

// Command host is a program that uses MPI itself, and lends lbcomm half its world.
// The argument "single" starts MPI for one thread only, and "init" leaves MPI to lbcomm.
package main

/*
#include <mpi.h>
#include <stdlib.h>

static void start(int single) {
    int provided;
    MPI_Init_thread(NULL, NULL, single ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &provided);
}
static int world(void) { return MPI_Comm_c2f(MPI_COMM_WORLD); }
static int null(void) { return MPI_Comm_c2f(MPI_COMM_NULL); }
static int rank(int comm) { int r; MPI_Comm_rank(MPI_Comm_f2c(comm), &r); return r; }
static int sum(int comm, int x) { MPI_Allreduce(MPI_IN_PLACE, &x, 1, MPI_INT, MPI_SUM, MPI_Comm_f2c(comm)); return x; }
static void release(int comm) { MPI_Comm c = MPI_Comm_f2c(comm); MPI_Comm_free(&c); }
static int split(int color, int key) { MPI_Comm c; MPI_Comm_split(MPI_COMM_WORLD, color, key, &c); return MPI_Comm_c2f(c); }
*/
import "C"

import (
	"context"
	"errors"
	"log"
	"os"
	"runtime"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/mpi"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func want(what string, got, want int) {
	if got != want {
		log.Fatalf("%s is %d, want %d", what, got, want)
	}
}

func main() {
	runtime.LockOSThread()
	ctx := context.Background()
	if slices.Contains(os.Args, "init") {
		must(0, must(engine.Init(ctx, engine.Config{Backend: "mpi"})).Close())
		checkSignals()
		must(0, mpi.Finalize())
		checkSignals()
		return
	}
	C.start(C.int(len(os.Args) - 1))
	handleInC()
	me := C.rank(C.world())
	half := C.split(me%2, -me) // ranks 2 and 0, and ranks 3 and 1
	c := must(mpi.Adopt(ctx, mpi.Handle(half), engine.Config{}))
	want("the adopted rank", c.Rank(), int(C.rank(half)))
	C.release(half)
	checkSignals()
	checkHandledInC()

	x := []int{int(me)}
	must(0, engine.AllReduce(ctx, c, x, x, engine.Sum))
	want("lbcomm's sum", x[0], 2+2*int(me%2))

	reversed := must(c.Split(ctx, 0, -c.Rank()))
	raw := C.int(must(mpi.Raw(ctx, reversed)))
	want("the raw rank", int(C.rank(raw)), reversed.Rank())
	must(0, errors.Join(reversed.Close(), c.Close()))
	want("MPI's sum", int(C.sum(raw, me)), x[0])
	C.release(raw)

	if _, err := mpi.Adopt(ctx, mpi.Handle(C.null()), engine.Config{}); !errors.Is(err, engine.ErrInvalid) {
		log.Fatalf("adopting MPI_COMM_NULL gave %v", err)
	}
	adoptAtOnce(ctx, int(me))
	// Init finds MPI running, and Finalize leaves it so.
	world := must(engine.Init(ctx, engine.Config{Backend: "mpi"}))
	checkSameBits(ctx, world)
	must(0, world.Close())
	must(0, mpi.Finalize())
	want("the size of the world", int(C.sum(C.world(), 1)), 4)
	C.MPI_Finalize()
	C.exit(0) // MPICH has an exit handler, which Go's exit would skip
}
