// Package mpi lets the site's MPI carry host data, over InfiniBand, Slingshot or
// whatever else it drives. Import it, build with the site's compiler wrapper, and
// choose it in engine.Config or with LBCOMM_BACKEND:
//
//	CC=mpicc go build -tags mpi
//
//	defer mpi.Finalize()
//	c, err := engine.Init(ctx, engine.Config{Backend: "mpi"})
//
// Without the tag the package needs no C compiler, Finalize does nothing, and
// asking for MPI is ErrInvalid. So one program serves both builds.
//
// Calls are checked, ordered, counted and diagnosed as with the built-in engine.
// A collective starts with an agreement of the ranks, in log₂ n small MPI messages,
// or within a node in shared memory. Until all have arrived and agree, it can fail,
// time out or be cancelled. Then MPI's own collective runs, and cannot be
// interrupted. Messages are matched on the engine's links, and MPI carries those
// above 64 KiB.
//
// MPI itself reduces only where it keeps the number rules: Sum, And, Or and Xor of
// 32- and 64-bit integers, Min and Max of the signed ones, and Sum and Avg of
// float32 and float64, which may then differ in rounding, unless Reproducible is
// set. Otherwise it carries bytes for lbcomm's kernels.
//
// MPI must be version 3 or later, with MPI_THREAD_MULTIPLE. docs/mpi.md lists
// the rules that this back end gives up.
package mpi

import (
	"context"
	"errors"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	core "github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/config"
)

// Handle is an MPI communicator in the one form that all MPIs and languages share:
// the integer that MPI_Comm_c2f returns and MPI_Comm_f2c takes.
type Handle int32

// Adopt is engine.Init with this back end for a program that has started MPI
// itself. It is a collective on comm, whose ranks keep their numbers; calls on
// different communicators may run at once. The result's traffic is apart from
// comm's, which the program may go on to use or free. The program calls
// MPI_Finalize, after it has closed the result and all derived from it.
func Adopt(ctx context.Context, comm Handle, cfg engine.Config) (*engine.Comm, error) {
	cfg.Backend = "mpi"
	c, err := core.Init(ctx, config.Config(cfg), core.Options{Adopted: comm.opener()})
	return (*engine.Comm)(c), err
}

// Raw is a collective that returns a new MPI communicator of c's ranks, in c's
// order, for other libraries. The caller frees it with MPI_Comm_free. Calls on it
// must use C's memory: over RDMA, MPI does not notice when Go frees pages.
func Raw(ctx context.Context, c *engine.Comm) (Handle, error) {
	own, spec := (*core.Comm)(c), call.Spec{Verb: call.Barrier, Name: "mpi.Raw", Uncounted: true}
	if own.Backend() == nil {
		return 0, own.Refuse(spec, errNotCarried)
	}
	var handle Handle
	err := own.Exclusive(ctx, spec, func(ctx context.Context, nested call.Runner) (err error) {
		if _, err := nested.Run(ctx, spec); err != nil {
			return err
		}
		handle, err = newHandle(own.Backend())
		return err
	})
	return handle, err
}

var errNotCarried = errors.New(`the communicator uses the built-in engine, and must have Backend "mpi" and the transport auto`)

// Finalize ends MPI if engine.Init started it, and otherwise does nothing. MPI's
// launchers fail a job whose ranks exit without it, and Go has no atexit, so defer
// it at the top of main. It waits for all ranks, and refuses while a communicator
// is open. Until then Init may be repeated; afterwards MPI cannot start again.
// With MPICH it also runs C's exit handlers, so no C library may be used after it.
func Finalize() error { return finalize() }
