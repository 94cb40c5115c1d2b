// Package gputest is the conformance suite for device calls, and the means to
// run it on goroutines or processes, on a GPU or the fake one.
package gputest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/internal/jobenv"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// NeedGPU skips the test if there is no GPU.
func NeedGPU(t testing.TB) {
	if _, err := cuda.Count(); err != nil {
		t.Skip("needs a GPU:", err)
	}
}

// Rank is one rank of a test. It is a require.TestingT, which works in a rank's
// process too.
type Rank struct {
	Ctx    context.Context
	Comm   *engine.Comm
	Device *cuda.Device
	Stream *cuda.Stream

	place    Place
	cleanups []func() error
	module   *cuda.Module
	reused   cuda.Slice[byte]
	mu       sync.Mutex // guards failed
	failed   []error
}

// Errorf records a failure.
func (r *Rank) Errorf(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failed = append(r.failed, fmt.Errorf(format, args...))
}

// Cleanup runs f when the rank ends, as defer would.
func (r *Rank) Cleanup(f func() error) { r.cleanups = append(r.cleanups, f) }

// FailNow ends the rank.
func (r *Rank) FailNow() { panic(r) }

// serve joins a job, and runs test on a GPU.
func serve(ctx context.Context, cfg engine.Config, place Place, test func(*Rank)) (err error) {
	r := &Rank{Ctx: ctx, place: place}
	world, err := engine.Init(ctx, cfg)
	if err != nil {
		return err
	}
	defer func() {
		if p := recover(); p != nil && p != any(r) {
			panic(p)
		}
		if err = errors.Join(r.failed...); err != nil {
			r.Comm.Abort(err)
			world.Abort(err)
		}
		err = errors.Join(err, r.Comm.Close(), world.Close())
		for _, cleanup := range slices.Backward(r.cleanups) {
			err = errors.Join(err, cleanup())
		}
		err = errors.Join(err, r.Device.Close())
	}()
	r.Comm = world
	r.Device = r.open(r.driver())
	r.Stream = r.NewStream()
	r.module, err = r.Device.LoadPTX(PTX)
	require.NoError(r, err)
	test(r)
	return nil
}

// Place is where a goroutine rank runs.
type Place struct {
	Node, Ordinal int
	// Posed has the first GPU pose as the one with that ordinal, perhaps without peer access.
	Posed, NoPeerAccess bool
}

// Goroutines runs test on one goroutine rank for each place.
func Goroutines(t testing.TB, cfg engine.Config, places []Place, test func(*Rank)) {
	ctx := testkit.Context(t)
	cfg.Size, cfg.Addr, cfg.Token = len(places), "file:"+filepath.Join(t.TempDir(), "rendezvous"), "gputest"
	errs := make([]error, len(places))
	var ranks sync.WaitGroup
	for rank, place := range places {
		cfg := cfg
		cfg.Rank, cfg.HostID = rank, "node"+strconv.Itoa(place.Node)
		ranks.Go(func() { errs[rank] = serve(ctx, cfg, place, test) })
	}
	ranks.Wait()
	require.NoError(t, errors.Join(errs...))
}

// Program defines a test whose ranks are processes on GPU 0.
func Program(name string, test func(*Rank)) procs.Program {
	return procs.Define(name, func(ctx context.Context, _ []string) error { return serve(ctx, engine.Config{}, Place{}, test) })
}

// PosedProgram is Program for processes that pose as having GPUs of their own.
func PosedProgram(name string, test func(*Rank)) procs.Program {
	return procs.Define(name, func(ctx context.Context, _ []string) error {
		rank, err := strconv.Atoi(os.Getenv(jobenv.Rank))
		if err != nil {
			return err
		}
		return serve(ctx, engine.Config{}, Place{Ordinal: rank, Posed: true}, test)
	})
}

// Processes starts a Program with one process for each of nodes, and with further variables.
func Processes(t testing.TB, p procs.Program, nodes []int, env func(rank int) []string) procs.Job {
	return procs.Start(t, procs.Spec{Program: p, Size: len(nodes), Env: func(rank int) []string {
		return append(env(rank), "LBCOMM_HOST_ID=node"+strconv.Itoa(nodes[rank]))
	}})
}

// Suite is Conform as a Program.
var Suite = Program("conform", Conform)

// Conform runs the whole suite.
func Conform(r *Rank) {
	Succeed(r)
	r.runParts(failureParts)
}

// Succeed runs the parts of the suite in which no call fails. Those that are left
// out are slow, and hardly depend on the route.
func Succeed(r *Rank) { r.runParts(slices.Concat(dataParts, orderParts)) }

// runParts gives each part a communicator of its own, which it may fail.
func (r *Rank) runParts(parts []part) {
	world := r.Comm
	for _, part := range parts {
		r.Comm = r.Dup(engine.WithName(part.name))
		part.run(r)
		require.NoError(r, r.Stream.Sync(r.Ctx), part.name)
		require.NoError(r, world.Barrier(r.Ctx))
		require.NoError(r, r.Comm.Close())
		r.Comm = world
	}
}

type part struct {
	name string
	run  func(*Rank)
}

// Dup duplicates the rank's communicator.
func (r *Rank) Dup(options ...engine.CommOption) *engine.Comm {
	c, err := r.Comm.Dup(r.Ctx, options...)
	require.NoError(r, err)
	return c
}

// NewStream returns another stream.
func (r *Rank) NewStream() *cuda.Stream {
	s, err := r.Device.NewStream()
	require.NoError(r, err)
	return s
}

// Outcome returns the error of a call on the rank's stream, wherever it surfaces.
func (r *Rank) Outcome(returned error) error { return errors.Join(returned, r.Stream.Sync(r.Ctx)) }

// Put returns a copy of values on the rank's device.
func Put[T engine.Number](r *Rank, values []T) cuda.Slice[T] {
	x, err := cuda.Alloc[T](r.Device, len(values))
	require.NoError(r, err)
	require.NoError(r, cuda.Upload(x, values, r.Stream))
	return x
}

// Get returns a copy of x on the host.
func Get[T engine.Number](r *Rank, x cuda.Slice[T]) []T {
	values := make([]T, x.Len())
	require.NoError(r, cuda.Download(values, x, r.Stream))
	return values
}

// Filled returns n times value on the rank's device.
func (r *Rank) Filled(n int, value float32) cuda.Slice[float32] {
	return Put(r, slices.Repeat([]float32{value}, n))
}

// RequireAll requires every element of x to be want.
func (r *Rank) RequireAll(x cuda.Slice[float32], want float32) {
	require.Equal(r, []float32{want}, slices.Compact(Get(r, x)))
}

// Own is the rank's value in simple tests.
func (r *Rank) Own() float32 { return float32(r.Comm.Rank() + 1) }

// Total is the sum of Own over the ranks.
func (r *Rank) Total() float32 { return float32(r.Comm.Size() * (r.Comm.Size() + 1) / 2) }
