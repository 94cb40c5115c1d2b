//go:build mpi && linux

// Command mpipace times the MPI back end against a C loop over the same MPI, on
// float32 sums. The two alternate every few milliseconds on the same buffers, so
// that a machine whose speed drifts treats them alike.
//
//	mpiexec -n 2 mpipace [SIZE...]
//
// It prints the median time of each, and the median of the pairs' ratios.
package main

/*
#include <mpi.h>

static void loop(int op, int calls, int handle, float *dst, float *src, int n) {
    MPI_Comm comm = MPI_Comm_f2c(handle);
    int rank, size;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    while (calls--) switch (op) {
        case 0: MPI_Allreduce(MPI_IN_PLACE, src, n, MPI_FLOAT, MPI_SUM, comm); break;
        case 1: MPI_Bcast(src, n, MPI_FLOAT, 0, comm); break;
        case 2: MPI_Allgather(src, n / size, MPI_FLOAT, dst, n / size, MPI_FLOAT, comm); break;
        case 3: MPI_Reduce_scatter_block(src, dst, n / size, MPI_FLOAT, MPI_SUM, comm); break;
        case 4: MPI_Alltoall(src, n / size, MPI_FLOAT, dst, n / size, MPI_FLOAT, comm); break;
        default:
            if (rank == 0) MPI_Send(src, n, MPI_FLOAT, 1, 0, comm);
            if (rank <= 1) MPI_Recv(src, n, MPI_FLOAT, 1 - rank, 0, comm, MPI_STATUS_IGNORE);
            if (rank == 1) MPI_Send(src, n, MPI_FLOAT, 0, 0, comm);
    }
}
*/
import "C"

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/mpi"
	"github.com/lbcomm/lbcomm/internal/bytesize"
)

const (
	pairs = 41
	batch = 2 * time.Millisecond
)

// names are in the order of loop's cases.
var names = []string{"allreduce", "broadcast", "allgather", "reducescatter", "alltoall", "round trip"}

func main() {
	sizes := os.Args[1:]
	if len(sizes) == 0 {
		sizes = []string{"8", "256K", "1M", "16M"}
	}
	if err := errors.Join(run(context.Background(), sizes), mpi.Finalize()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, sizes []string) error {
	c, err := engine.Init(ctx, engine.Config{Backend: "mpi"})
	if err != nil {
		return err
	}
	defer c.Close()
	raw, err := mpi.Raw(ctx, c)
	if err != nil {
		return err
	}
	for _, size := range sizes {
		bytes, err := bytesize.Parse(size)
		if err != nil {
			return err
		}
		n := max(int(bytes)/4/c.Size(), 1) * c.Size()
		dst, src := slices.Repeat([]float32{0}, n), slices.Repeat([]float32{0}, n) // written, so that each has its own pages
		for op, call := range calls(ctx, c, dst, src) {
			inC, inGo, ratio, err := compare(ctx, c, call, func(times int) {
				C.loop(C.int(op), C.int(times), C.int(raw), (*C.float)(&dst[0]), (*C.float)(&src[0]), C.int(n))
			})
			if err != nil {
				return err
			}
			if c.Rank() == 0 {
				fmt.Printf("%-14s %5s  C %9.2f µs  lbcomm %9.2f µs  ratio %.3f\n", names[op], size, 1e6*inC, 1e6*inGo, ratio)
			}
		}
	}
	return nil
}

func calls(ctx context.Context, c *engine.Comm, dst, src []float32) []func() error {
	block, rank := len(src)/c.Size(), c.Rank()
	return []func() error{
		func() error { return engine.AllReduce(ctx, c, src, src, engine.Sum) },
		func() error { return engine.Broadcast(ctx, c, src, 0) },
		func() error { return engine.AllGather(ctx, c, dst, src[:block]) },
		func() error { return engine.ReduceScatter(ctx, c, dst[:block], src, engine.Sum) },
		func() error { return engine.AllToAll(ctx, c, dst, src) },
		func() (err error) {
			if rank == 0 {
				err = engine.Send(ctx, c, src, 1, 0)
			}
			if rank <= 1 && err == nil {
				_, err = engine.Recv(ctx, c, src, 1-rank, 0)
			}
			if rank == 1 && err == nil {
				err = engine.Send(ctx, c, src, 0, 0)
			}
			return err
		},
	}
}

// compare returns medians of the slowest rank's seconds a call.
func compare(ctx context.Context, c *engine.Comm, call func() error, loop func(times int)) (inC, inGo, ratio float64, err error) {
	times := 1
	timed := func(f func()) float64 {
		err = errors.Join(err, c.Barrier(ctx))
		start := time.Now()
		f()
		took := []float64{time.Since(start).Seconds() / float64(times)}
		err = errors.Join(err, engine.AllReduce(ctx, c, took, took, engine.Max))
		return took[0]
	}
	theirs := func() { loop(times) }
	ours := func() {
		for i := 0; i < times && err == nil; i++ {
			err = call()
		}
	}
	for timed(theirs); timed(ours)*float64(times) < batch.Seconds() && err == nil; {
		times *= 2
	}
	var cs, gos, ratios []float64
	for i := 0; i < pairs && err == nil; i++ {
		cs, gos = append(cs, timed(theirs)), append(gos, timed(ours))
		ratios = append(ratios, gos[i]/cs[i])
	}
	if err != nil {
		return 0, 0, 0, err
	}
	return harness.Median(cs), harness.Median(gos), harness.Median(ratios), nil
}
