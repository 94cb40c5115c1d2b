package gpu_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/testing/fakegpu"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// In these tests rank 1 leaves a call, and the news is slow to reach rank 0, which
// uses its buffer from another process.

const pastTheLease = 25 * time.Millisecond

var errLeft = errors.New("left on purpose")

// leaver is a rank's communicator, on which rank 1 makes only so many calls. Rank 0
// dawdles after as many.
type leaver struct {
	*comm.Comm
	inner call.Runner
	calls int
}

func (l *leaver) Run(ctx context.Context, s call.Spec) (call.Status, error) {
	l.calls--
	if rank := l.Info().Rank; rank == 1 && l.calls < 0 {
		time.Sleep(3 * pastTheLease)
		return call.Status{}, errLeft
	} else if rank == 0 && l.calls == 0 {
		defer time.Sleep(pastTheLease)
	}
	return l.inner.Run(ctx, s)
}

// requireFailure has two processes of one GPU each make a call on a buffer.
func requireFailure(t *testing.T, calls int, run func(context.Context, *leaver, *gpu.Group, *gpu.Context, gpu.Buffer) error) fakegpu.Counts {
	machine := new(fakegpu.Machine)
	require.NoError(t, engine.RunLocal(testkit.Context(t), 2, engine.Config{}, func(ctx context.Context, world *engine.Comm) error {
		c, err := world.Dup(ctx)
		if err != nil {
			return err
		}
		gc, err := gpu.Open(machine, c.Rank())
		if err != nil {
			return err
		}
		port := &leaver{Comm: (*comm.Comm)(c), inner: (*comm.Comm)(c), calls: calls}
		group := gpu.NewGroup(port, port.Info())
		outcome := gc.WithScratch(4, func(b gpu.Buffer) error { return run(ctx, port, group, gc, b) })
		assert.ErrorContains(t, outcome, errLeft.Error(), "rank %d", c.Rank())
		return errors.Join(world.Barrier(ctx), c.Close(), group.Close(), gc.Release())
	}))
	return machine.Counts()
}

func allReduce(ctx context.Context, port *leaver, g *gpu.Group, gc *gpu.Context, b gpu.Buffer) error {
	spec := call.Spec{Verb: call.AllReduce, Type: elem.Int32, Op: elem.Sum, Device: true, DstLen: 1, SrcLen: 1}
	return port.Exclusive(ctx, spec, func(ctx context.Context, inner call.Runner) error {
		port.inner = inner
		return g.Collective(ctx, port, &gpu.Call{Spec: spec, Dst: b, Src: b, GPU: gc, Alive: port.Alive()})
	})
}

func TestLeaderLaunchesNothingOnAStaleNotice(t *testing.T) {
	assert.Zero(t, requireFailure(t, 1, allReduce).Launches)
}

func TestSlowLeaderDoesNotSucceedOnBuffersThatWereTakenBack(t *testing.T) {
	requireFailure(t, 2, allReduce)
}

func TestReceiverDoesNotSucceedOnABufferThatWasTakenBack(t *testing.T) {
	requireFailure(t, 1, func(ctx context.Context, port *leaver, g *gpu.Group, gc *gpu.Context, b gpu.Buffer) error {
		rank := port.Info().Rank
		ticket, m := g.NewTicket(b.Len), gpu.Message{Peer: 1 - rank, Buffer: b, GPU: gc}
		if rank == 0 {
			return g.Receive(ctx, ticket, m)
		}
		return port.Fail("send", g.Send(ctx, ticket, m))
	})
}
