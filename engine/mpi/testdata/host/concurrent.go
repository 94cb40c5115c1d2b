//go:build mpi

package main

/*
#include <mpi.h>

static int duplicate_world(void) { MPI_Comm c; MPI_Comm_dup(MPI_COMM_WORLD, &c); return MPI_Comm_c2f(c); }
*/
import "C"

import (
	"context"
	"sync"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/mpi"
)

// adoptAtOnce has components adopt a duplicate of the world each. Ranks start them in
// different orders. The first round finds no earlier Adopt of these ranks.
func adoptAtOnce(ctx context.Context, rank int) {
	handles := make([]mpi.Handle, 3)
	for i := range handles {
		handles[i] = mpi.Handle(C.duplicate_world())
	}
	for range 5 {
		var components sync.WaitGroup
		for i := range handles {
			component := (i + rank) % len(handles)
			components.Go(func() {
				c := must(mpi.Adopt(ctx, handles[component], engine.Config{}))
				all := make([]int, c.Size())
				must(0, engine.AllGather(ctx, c, all, []int{component}))
				for _, peer := range all {
					want("a peer's component", peer, component)
				}
				must(0, c.Close())
			})
		}
		components.Wait()
	}
}
