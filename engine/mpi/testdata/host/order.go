//go:build mpi

package main

/*
#include <mpi.h>
#include <stdlib.h>

// This sums floats in an order that differs between ranks, as the k-nomial
// algorithms of some releases of UCC and MPICH do.
int MPI_Allreduce(const void *src, void *dst, int n, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    if (type != MPI_FLOAT) return PMPI_Allreduce(src, dst, n, type, op, comm);
    int rank, size;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    float *sums = dst, *all = malloc(sizeof(float) * n * size);
    MPI_Allgather(src == MPI_IN_PLACE ? dst : src, n, type, all, n, type, comm);
    for (int i = 0; i < n; i++) {
        sums[i] = 0;
        for (int r = 0; r < size; r++) sums[i] += all[(rank + r) % size * n + i];
    }
    free(all);
    return MPI_SUCCESS;
}
*/
import "C"

import (
	"context"
	"log"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
)

// checkSameBits shows that four ranks agree on a sum that depends on its order.
func checkSameBits(ctx context.Context, c *engine.Comm) {
	for _, n := range []int{1, 1 << 10, 16 << 10} {
		src := slices.Repeat([]float32{[]float32{1e8, 1, -1e8, 1}[c.Rank()]}, n)
		for _, dst := range [][]float32{make([]float32, n), src} {
			must(0, engine.AllReduce(ctx, c, dst, src, engine.Sum))
			sums := make([]float32, c.Size())
			must(0, engine.AllGather(ctx, c, sums, dst[n-1:]))
			if slices.Min(sums) != slices.Max(sums) || sums[0] < 0 || sums[0] > 2 {
				log.Fatalf("the ranks' sums of %d floats are %v", n, sums)
			}
		}
	}
}
