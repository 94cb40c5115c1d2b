//go:build !mpi

package mpi_test

import (
	"context"
	"fmt"
	"log"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/mpi"
)

// This program runs on the built-in engine, and once built with -tags mpi, on MPI
// when LBCOMM_BACKEND=mpi is set.
func Example() {
	defer mpi.Finalize() //nolint:errcheck // the launcher reports a rank that has not finalised
	ctx := context.Background()
	world, err := engine.Init(ctx, engine.Config{})
	if err != nil {
		log.Panic(err)
	}
	defer world.Close()

	ranks := []int{1}
	if err := engine.AllReduce(ctx, world, ranks, ranks, engine.Sum); err != nil {
		log.Panic(err)
	}
	fmt.Println(ranks[0] == world.Size())
	// Output: true
}
