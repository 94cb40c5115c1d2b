//go:build mpi && linux

package mpi_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/mpi"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/elem"
	impl "github.com/lbcomm/lbcomm/internal/mpi"
	"github.com/lbcomm/lbcomm/internal/testing/conformance"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

var heavy = flag.Bool("conformance.heavy", false, "run the case that needs 6 GiB of memory")

func suite(ctx context.Context, c *engine.Comm) error {
	return conformance.Suite{Reproducible: os.Getenv("LBCOMM_REPRODUCIBLE") != ""}.Run(ctx, c, uint64(c.Size()))
}

// No failure among living ranks may need the grace period.
var (
	conforms = define("conformance", inWorldWith(impl.Options{Grace: testkit.Deadline}, suite))

	conformsInPieces = define("pieces", inWorldWith(impl.Options{Grace: testkit.Deadline, MaxBytes: 40 << 10}, suite))
)

func TestConformance(t *testing.T) {
	for _, job := range []struct {
		ranks     int
		variables []string
	}{
		{1, []string{conforms}},
		{2, []string{conforms}},
		{5, []string{conforms, byMessage}},
		{3, []string{conforms, "LBCOMM_REPRODUCIBLE=1"}},
		{3, []string{conformsInPieces}},
	} {
		t.Run(fmt.Sprint(job.ranks, strings.TrimPrefix(strings.Join(job.variables, ","), programVariable)), func(t *testing.T) {
			run(t, job.ranks, job.variables...)
		})
	}
}

// The suite draws few calls that MPI reduces itself, so these are all such.
var reducesNatively = define("native", inWorld(func(ctx context.Context, c *engine.Comm) error {
	for seed := range uint64(150) {
		choose := rand.New(rand.NewPCG(seed, 0)).IntN
		k := conformance.Draw(choose, c.Size(), 1<<20)
		for text := k.String(); !strings.Contains(text, "reduce") || !strings.Contains(text, "32") || strings.Contains(text, "Prod"); text = k.String() {
			k = conformance.Draw(choose, c.Size(), 1<<20)
		}
		if err := (conformance.Suite{}).Try(ctx, c, k); err != nil {
			return err
		}
	}
	return nil
}))

func TestMPIsOwnReductions(t *testing.T) { run(t, 3, reducesNatively) }

var allocates = define("allocations", inWorld(func(ctx context.Context, c *engine.Comm) error {
	return conformance.Allocations(ctx, c, 1)
}))

func TestBlockingCallsDoNotAllocate(t *testing.T) {
	testkit.SkipUnlessPoolsKeep(t)
	runWithBothAgreements(t, 2, allocates)
}

var huge = define("huge", inWorld(func(ctx context.Context, c *engine.Comm) error {
	if err := conformance.Huge(ctx, c, 1); err != nil {
		return err
	}
	buf := make([]byte, 1<<31+100)
	if c.Rank() == 0 {
		buf[len(buf)-1] = 7
		return engine.Send(ctx, c, buf, 1, 0)
	}
	_, err := engine.Recv(ctx, c, buf, 0, 0)
	return errors.Join(err, expect(buf[len(buf)-1] == 7, "the last byte did not arrive"))
}))

func TestBeyond2GiB(t *testing.T) {
	if !*heavy {
		t.Skip("needs 6 GiB of memory: pass -conformance.heavy")
	}
	run(t, 2, huge)
}

func expect(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

var bypassesLinks = define("links", inWorld(func(ctx context.Context, c *engine.Comm) error {
	dst, src, peer := make([]float32, 1<<20), make([]float32, 1<<20), 1-c.Rank()
	_, err := engine.SendRecv(ctx, c, dst, src, peer, 0, peer, 0)
	err = errors.Join(err,
		engine.AllReduce(ctx, c, dst, src, engine.Sum),
		engine.IAllReduce(ctx, c, dst, src, engine.Max).Wait(),
		(*comm.Comm)(c).Exclusive(ctx, call.Spec{Verb: call.Broadcast, Name: "exclusive"}, func(ctx context.Context, nested call.Runner) error {
			_, err := nested.Run(ctx, call.Spec{Verb: call.Broadcast, Type: elem.Float32, Dst: elem.Bytes(dst)})
			return err
		}))
	for route, traffic := range c.Stats().Wire {
		err = errors.Join(err, expect(traffic.BytesSent < 4096, "%v carried %+v", route, traffic))
	}
	return err
}))

func TestDataStaysOffTheBuiltInLinks(t *testing.T) { run(t, 2, bypassesLinks) }

var sharesFlags = define("shared flags", inWorld(func(ctx context.Context, world *engine.Comm) error {
	mapped := func(want int) error {
		maps, err := os.ReadFile("/proc/self/maps")
		got := strings.Count(string(maps), "memfd:lbcomm-")
		return errors.Join(err, expect(got == want, "%d sets of flags are mapped, want %d", got, want))
	}
	c, err := world.Dup(ctx)
	if err != nil {
		return err
	}
	return errors.Join(sum(ctx, world, 1), mapped(1), sum(ctx, c, 1), mapped(2), c.Close(), mapped(1))
}))

func TestRanksOfANodeShareFlagsUntilClose(t *testing.T) { run(t, 2, sharesFlags) }

var lifetime = define("lifetime", func(ctx context.Context) error {
	sum := inWorld(func(ctx context.Context, c *engine.Comm) error {
		x := []int{1}
		return errors.Join(engine.AllReduce(ctx, c, x, x, engine.Sum), expect(x[0] == c.Size(), "the sum is %d", x[0]))
	})
	// The rejections of a failed job must not reach the next, nor proposals one that is open too.
	abort := inWorld(func(ctx context.Context, c *engine.Comm) error {
		if err := errors.Join(sum(ctx), c.Barrier(ctx), expect(mpi.Finalize() != nil, "Finalize ignored an open communicator")); err != nil {
			return err
		}
		c.Abort(nil)
		return nil
	})
	_, misplaced := engine.Init(ctx, engine.Config{Backend: "mpi", Size: 9})
	if err := errors.Join(failsWith(misplaced, engine.ErrInvalid, "rank 0 of 9"), abort(ctx), sum(ctx), survivesNilPointer()); err != nil {
		return err
	}
	return errors.Join(mpi.Finalize(), failsWith(sum(ctx), engine.ErrInvalid, "finalised"))
})

// survivesNilPointer shows that MPI has left Go its signal handlers.
func survivesNilPointer() (err error) {
	defer func() { err = expect(recover() != nil, "no panic") }()
	return fmt.Errorf("read %d", *map[int]*int{}[0])
}

func TestInitRepeatsUntilFinalize(t *testing.T) { run(t, 3, lifetime, byMessage) }

func failsWith(err, sentinel error, words ...string) error {
	ok := errors.Is(err, sentinel) && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(err.Error(), word) })
	return expect(ok, "got the error %v, want %v with %q", err, sentinel, words)
}

var foreign = define("foreign", func(ctx context.Context) error {
	_, err := engine.Init(ctx, engine.Config{Backend: "mpi"})
	return failsWith(err, engine.ErrInvalid, "launcher lbcomm", "rank 1 of 2", "rank 0 of 1")
})

func TestAnotherLaunchersJobIsRefused(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	output, err := launch(t, 1, []string{foreign}, "env", "LBCOMM_RANK=1", "LBCOMM_SIZE=2", self)
	require.NoError(t, err, output)
}

var unsized = define("unsized", func(ctx context.Context) error {
	_, err := engine.Init(ctx, engine.Config{Backend: "mpi", Launcher: "pals"})
	return failsWith(err, engine.ErrInvalid, "PALS_RANKID=2", "LBCOMM_SIZE")
})

func TestRankWithoutASizeDoesNotRunAlone(t *testing.T) { run(t, 1, unsized, "PALS_RANKID=2") }

func TestSettingsThatRuleOutMPI(t *testing.T) {
	ctx := testkit.Context(t)
	_, err := engine.Init(ctx, engine.Config{Backend: "mpi", Transport: "tcp"})
	require.NoError(t, failsWith(err, engine.ErrInvalid, "tcp", "auto"))
	err = engine.RunLocal(ctx, 2, engine.Config{Backend: "mpi"}, func(context.Context, *engine.Comm) error { return nil })
	require.NoError(t, failsWith(err, engine.ErrInvalid, "builtin"))
	_, err = mpi.Adopt(ctx, 0, engine.Config{})
	require.NoError(t, failsWith(err, engine.ErrInvalid, "MPI_Init_thread"))
}

func TestProgramThatUsesMPIItself(t *testing.T) {
	host := build(t, "host")
	output, err := launch(t, 4, nil, host)
	require.NoError(t, err, output)
	output, err = launch(t, 2, nil, host, "init")
	require.NoError(t, err, output)
	output, err = launch(t, 1, nil, host, "single")
	require.Error(t, err, output)
	require.Contains(t, output, "MPI_THREAD_MULTIPLE")
}
