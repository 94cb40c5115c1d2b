//go:build mpi && linux

package mpi_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/mpi"
	impl "github.com/lbcomm/lbcomm/internal/mpi"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// culprit is the rank that misbehaves.
const culprit = 1

// A failure is what the culprit does while the others make an allreduce.
type failure struct {
	name     string
	deed     func(context.Context, *engine.Comm) error
	sentinel error
	limit    time.Duration
}

func sum(ctx context.Context, c *engine.Comm, n int) error {
	buf := slices.Repeat([]float32{1}, n)
	if err := engine.AllReduce(ctx, c, buf, buf, engine.Sum); err != nil {
		return err
	}
	return expect(slices.Min(buf) == float32(c.Size()) && slices.Max(buf) == float32(c.Size()), "a wrong sum passed for right")
}

var failures = []failure{
	{"another count", func(ctx context.Context, c *engine.Comm) error {
		return failsWith(sum(ctx, c, 99), engine.ErrMismatch, "99", "100")
	}, engine.ErrMismatch, 0},
	{"a barrier", func(ctx context.Context, c *engine.Comm) error {
		return failsWith(c.Barrier(ctx), engine.ErrMismatch, "barrier")
	}, engine.ErrMismatch, 0},
	{"an abort", func(_ context.Context, c *engine.Comm) error { c.Abort(nil); return nil }, engine.ErrAborted, 0},
	{"a close", func(_ context.Context, c *engine.Comm) error { return c.Close() }, engine.ErrPeerLost, 0},
	{"nothing", func(context.Context, *engine.Comm) error { return nil }, context.DeadlineExceeded, 300 * time.Millisecond},
}

// try has the failure befall a new communicator: at its first call, on which the ranks
// agree by message, or if warm at a later one, on which they agree in shared memory.
func (f failure) try(ctx context.Context, world *engine.Comm, warm bool) error {
	c, err := world.Dup(ctx, engine.WithTimeout(f.limit))
	if err == nil && warm {
		err = errors.Join(sum(ctx, c, 1), world.Barrier(ctx))
	}
	if err != nil {
		return err
	}
	if c.Rank() == culprit {
		err = f.deed(ctx, c)
	} else {
		got := sum(ctx, c, 100)
		blame, _ := errors.AsType[*engine.OpError](got)
		if err = failsWith(got, f.sentinel); err == nil {
			alone := len(blame.Ranks) == 1 || f.limit > 0 // on a loaded machine another rank may be late too
			err = expect(alone && slices.Contains(blame.Ranks, culprit), "%v blames %v", got, blame.Ranks)
		}
	}
	return errors.Join(err, sum(ctx, world, 100), c.Close())
}

var fails = define("failures", inWorldWith(impl.Options{Grace: 300 * time.Millisecond}, func(ctx context.Context, world *engine.Comm) error {
	for _, f := range failures {
		err := f.try(ctx, world, false)
		if err == nil && f.limit == 0 { // which a loaded machine could pass in warming up
			err = f.try(ctx, world, true)
		}
		if err != nil {
			return fmt.Errorf("after %s on rank %d: %w", f.name, culprit, err)
		}
	}
	return nil
}))

func TestFailuresBlameTheRankAndSpareOtherCommunicators(t *testing.T) { run(t, 3, fails) }

// interrupts has a rank give up at a random moment of a stream of calls. No other
// may be left in MPI, and the communicator must shrink to one that works.
var interrupts = define("interrupts", inWorld(func(ctx context.Context, world *engine.Comm) error {
	for round := range 30 {
		c, err := world.Dup(ctx)
		if err != nil {
			return err
		}
		own, cancel := context.WithCancel(ctx)
		sentinel, deed := context.Canceled, cancel
		if round%2 == 0 {
			sentinel, deed = engine.ErrAborted, func() { c.Abort(nil) }
		}
		if c.Rank() == round%c.Size() {
			time.AfterFunc(rand.N(3*time.Millisecond), deed)
		}
		next, previous := (c.Rank()+1)%c.Size(), (c.Rank()+c.Size()-1)%c.Size()
		for dst, src := make([]byte, 200_000), make([]byte, 200_000); err == nil; {
			if err = sum(own, c, 1000); err == nil && round%5 == 0 {
				_, err = engine.SendRecv(ctx, c, dst, src, previous, 0, next, 0)
			}
		}
		cancel()
		again, shrinkErr := c.Shrink(ctx)
		if err := errors.Join(failsWith(err, sentinel), shrinkErr, sum(ctx, again, 1000), again.Close(), c.Close()); err != nil {
			return fmt.Errorf("in round %d: %w", round, err)
		}
	}
	return nil
}))

func TestInterruptionStrandsNoRank(t *testing.T) { runWithBothAgreements(t, 3, interrupts) }

// thaws has the others give up on a frozen rank, which then makes the call that they
// proposed. It mostly does so before it has heard of the failure.
var thaws = define("thaw", inWorldWith(impl.Options{Grace: 100 * time.Millisecond}, func(ctx context.Context, world *engine.Comm) error {
	c, err := world.Dup(ctx)
	pids := make([]int, world.Size())
	if err := errors.Join(err, engine.AllGather(ctx, c, pids, []int{os.Getpid()})); err != nil {
		return err
	}
	if c.Rank() == culprit {
		runtime.GOMAXPROCS(1) // so that this goroutine is the first to go on
		runtime.LockOSThread()
		err = syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.SIGSTOP)
	} else {
		awaitStop(ctx, pids[culprit])
		time.AfterFunc(20*time.Millisecond, func() { c.Abort(nil) })
	}
	err = errors.Join(err, failsWith(sum(ctx, c, 100), engine.ErrAborted))
	if c.Rank() != culprit {
		err = errors.Join(err, syscall.Kill(pids[culprit], syscall.SIGCONT))
	}
	return errors.Join(err, sum(ctx, world, 100), c.Close())
}))

func awaitStop(ctx context.Context, pid int) {
	for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
		if status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)); bytes.Contains(status, []byte("(stopped)")) {
			return
		}
	}
}

func TestThawedRankDoesNotEnterMPIAlone(t *testing.T) { runWithBothAgreements(t, 2, thaws) }

// dies kills a rank at a random moment of a stream of calls. The others end as the
// package's example would, unless they are in MPI.
var dies = define("death", func(ctx context.Context) error {
	err := inWorld(func(ctx context.Context, c *engine.Comm) (err error) {
		if err = sum(ctx, c, 1); err == nil && c.Rank() == culprit {
			fmt.Println("under way")
			time.AfterFunc(rand.N(10*time.Millisecond), func() { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL) })
		}
		for err == nil {
			err = sum(ctx, c, 100_000)
		}
		return err
	})(ctx)
	if err := failsWith(err, engine.ErrPeerLost); err != nil {
		fmt.Println("misreported:", err)
	}
	return errors.Join(err, mpi.Finalize())
})

func TestKilledRankEndsTheJob(t *testing.T) {
	ctx := testkit.Context(t)
	output, err := launchSelf(t, 3, dies)
	require.NoError(t, ctx.Err(), "the job hung: %s", output)
	require.Error(t, err, output)
	require.Contains(t, output, "under way")
	require.NotContains(t, output, "misreported")
}
