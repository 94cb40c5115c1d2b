package engine_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

const growToken = "the job's token"

func growAddr(t *testing.T) string { return "file:" + filepath.Join(t.TempDir(), "grow") }

// checkGrown shows that world carries data among so many ranks, and closes it.
func checkGrown(ctx context.Context, world *engine.Comm, size int) error {
	defer world.Close()
	sum := []int64{int64(world.Rank())}
	if err := engine.AllReduce(ctx, world, sum, sum, engine.Sum); err != nil {
		return err
	}
	if world.Size() != size || int(sum[0]) != size*(size-1)/2 || world.WorldRank(world.Rank()) != world.Rank() {
		return fmt.Errorf("the ranks of a world of %d add up to %d; want a world of %d", world.Size(), sum[0], size)
	}
	return nil
}

// joinAll starts a newcomer for each Config. wait returns their errors.
func joinAll(ctx context.Context, addr string, size int, cfgs ...engine.Config) (wait func() []error) {
	errs := make([]error, len(cfgs))
	var newcomers sync.WaitGroup
	for i, cfg := range cfgs {
		newcomers.Go(func() {
			cfg.Addr = addr
			var world *engine.Comm
			world, errs[i] = engine.Join(ctx, cfg)
			if errs[i] == nil {
				errs[i] = checkGrown(ctx, world, size)
			}
		})
	}
	return func() []error {
		newcomers.Wait()
		return errs
	}
}

func TestGrowTheHalvesOfASplit(t *testing.T) {
	t.Parallel()
	ctx, addrs := testkit.Context(t), []string{growAddr(t), growAddr(t)}
	cfg := engine.Config{Token: growToken, Trace: filepath.Join(t.TempDir(), "trace.json")}
	newcomer := engine.Config{Token: growToken, Trace: cfg.Trace, Transport: "tcp", Rank: 7, Size: 3}
	onHost := func(host string) engine.Config {
		newcomer.HostID = host
		return newcomer
	}
	even, odd := joinAll(ctx, addrs[0], 6, onHost("a"), onHost("b"), onHost("a"), onHost("b")), joinAll(ctx, addrs[1], 3, onHost("a"))
	require.NoError(t, engine.RunLocal(ctx, 4, cfg, func(ctx context.Context, world *engine.Comm) error {
		half, err := world.Split(ctx, world.Rank()%2, -world.Rank())
		if err != nil {
			return err
		}
		n := []int{4, 1}[world.Rank()%2]
		grown, err := half.Grow(ctx, addrs[world.Rank()%2], n, engine.WithName("grown"), engine.WithTransport("tcp"))
		if err != nil {
			return err
		}
		assert.Equal(t, []any{half.Rank(), "grown"}, []any{grown.Rank(), grown.Name()})
		if peers := (*comm.Comm)(grown).Info().Members; n == 4 {
			assert.Equal(t, []int{1, 1, 2, 2}, []int{peers[2].Node, peers[3].Node, peers[4].Node, peers[5].Node})
		}
		return errors.Join(checkGrown(ctx, grown, 2+n), half.Barrier(ctx))
	}))
	require.NoError(t, errors.Join(append(even(), odd()...)...))
	read, err := trace.ReadFiles(cfg.Trace)
	require.NoError(t, err)
	assert.Equal(t, []int{3, 1}, []int{read.Ranks[0].Joined, read.Ranks[5].Joined})
}

func TestFailedGrowLeavesTheCommunicatorUsable(t *testing.T) {
	good := engine.Config{Token: growToken}
	for name, c := range map[string]struct {
		newcomers []engine.Config
		grow      func(ctx context.Context, c *engine.Comm, addr string) (*engine.Comm, error)
		sentinel  error
		blamed    []int
		text      string
	}{
		"other settings": {
			newcomers: []engine.Config{{Token: growToken, Reproducible: true}, {Token: growToken, Reproducible: true}},
			sentinel:  engine.ErrMismatch, blamed: []int{3, 4}, text: "Reproducible",
		},
		"different counts": {
			grow: func(ctx context.Context, c *engine.Comm, addr string) (*engine.Comm, error) {
				return c.Grow(ctx, addr, 1+c.Rank()/2)
			},
			sentinel: engine.ErrMismatch, blamed: []int{2}, text: "2 newcomers",
		},
		"no newcomers": {
			grow: func(ctx context.Context, c *engine.Comm, addr string) (*engine.Comm, error) {
				return c.Grow(ctx, addr, 0)
			},
			sentinel: engine.ErrInvalid, blamed: []int{0, 1, 2}, text: "must be 1 to",
		},
		"no address": {
			grow:     func(ctx context.Context, c *engine.Comm, _ string) (*engine.Comm, error) { return c.Grow(ctx, "", 1) },
			sentinel: engine.ErrInvalid, blamed: []int{0, 1, 2}, text: "want HOST:PORT",
		},
		"an address that cannot be opened": {
			grow: func(ctx context.Context, c *engine.Comm, addr string) (*engine.Comm, error) {
				return c.Grow(ctx, addr+"/in/no/directory", 1)
			},
			sentinel: engine.ErrInvalid, blamed: []int{0}, text: "cannot open the rendezvous",
		},
		"cancelled on one rank": {
			grow: func(ctx context.Context, c *engine.Comm, addr string) (*engine.Comm, error) {
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				if c.Rank() == 1 {
					cancel()
				}
				return c.Grow(ctx, addr, 1)
			},
			sentinel: engine.ErrAborted, blamed: []int{1}, text: "context canceled",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, addr := testkit.Context(t), growAddr(t)
			wait := joinAll(ctx, addr, 5, c.newcomers...)
			require.NoError(t, engine.RunLocal(ctx, 3, good, func(ctx context.Context, world *engine.Comm) (err error) {
				if c.grow == nil {
					_, err = world.Grow(ctx, addr, 2)
				} else {
					_, err = c.grow(ctx, world, addr)
				}
				failure, _ := errors.AsType[*engine.OpError](err)
				if assert.ErrorIs(t, err, c.sentinel) && assert.ErrorContains(t, err, c.text) {
					assert.Equal(t, c.blamed, failure.Ranks)
				}
				return world.Barrier(ctx)
			}))
			for _, err := range wait() {
				assert.ErrorIs(t, err, c.sentinel)
				assert.ErrorContains(t, err, c.text)
			}
		})
	}
}

// arrivals returns a logger for a job that grows, which tells of each process that it registers or turns away.
func arrivals() (*zap.Logger, <-chan struct{}) {
	arrived := make(chan struct{}, 64)
	core := zapcore.NewCore(zapcore.NewJSONEncoder(zapcore.EncoderConfig{}), zapcore.AddSync(io.Discard), zap.DebugLevel)
	return zap.New(core, zap.Hooks(func(e zapcore.Entry) error {
		if e.Message == "registered" || e.Message == "turned a connection away" {
			arrived <- struct{}{}
		}
		return nil
	})), arrived
}

func TestGrowTimesOutWithTooFewAndSucceedsLater(t *testing.T) {
	t.Parallel()
	ctx, addr, good := testkit.Context(t), growAddr(t), engine.Config{Token: growToken}
	logger, arrived := arrivals()
	brief, pass := testkit.DeadlineOnDemand()
	var newcomers sync.WaitGroup
	newcomers.Go(func() {
		err := joinAll(ctx, addr, 4, engine.Config{Token: "another"})()[0]
		assert.ErrorIs(t, err, engine.ErrInvalid)
		assert.ErrorContains(t, err, "different token")
		wait := joinAll(ctx, addr, 4, good)
		for range 4 {
			<-arrived
		}
		pass()
		assert.ErrorIs(t, wait()[0], context.DeadlineExceeded)
		assert.NoError(t, errors.Join(joinAll(ctx, addr, 4, good, good)()...))
	})
	assert.NoError(t, engine.RunLocal(ctx, 2, engine.Config{Token: growToken, Logger: logger}, func(ctx context.Context, world *engine.Comm) error {
		_, err := world.Grow(brief, addr, 2)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "rank 3 of 4 did not join in time (1 of 2 newcomers have come), and a process with a different token was turned away")
		grown, err := world.Grow(ctx, addr, 2)
		if err != nil {
			return err
		}
		return checkGrown(ctx, grown, 4)
	}))
	newcomers.Wait()
}

var newcomer = procs.Define("newcomer", func(ctx context.Context, args []string) error {
	return joinAll(ctx, args[0], 4, engine.Config{Token: growToken})()[0]
})

func TestGrowBlamesANewcomerThatDies(t *testing.T) {
	t.Parallel()
	ctx, addr := testkit.Context(t), growAddr(t)
	logger, arrived := arrivals()
	first := procs.Start(t, procs.Spec{Program: newcomer, Size: 1, Args: []string{addr}})
	failed, done := make(chan struct{}, 2), make(chan error, 1)
	go func() {
		done <- engine.RunLocal(ctx, 2, engine.Config{Token: growToken, Logger: logger}, func(ctx context.Context, world *engine.Comm) error {
			_, err := world.Grow(ctx, addr, 2)
			assert.ErrorIs(t, err, engine.ErrPeerLost)
			assert.ErrorContains(t, err, "rank 2 (pid")
			failed <- struct{}{}
			grown, err := world.Grow(ctx, addr, 2)
			if err != nil {
				return err
			}
			return checkGrown(ctx, grown, 4)
		})
	}()
	for range 3 {
		<-arrived
	}
	require.NoError(t, first[0].Process.Kill())
	<-failed
	second := procs.Start(t, procs.Spec{Program: newcomer, Size: 2, Args: []string{addr}})
	assert.NoError(t, errors.Join(second.Wait(ctx), <-done))
}

// grower is a job of three whose rank 1 is killed in Grow. The other two shrink, and grow that.
var grower = procs.Define("grower", func(ctx context.Context, args []string) error {
	logger, arrived := arrivals()
	world, err := engine.Init(ctx, engine.Config{Token: growToken, Logger: logger})
	if err != nil {
		return err
	}
	defer world.Close()
	go func() {
		for range 2 * world.Size() { // in Init, and in Grow
			<-arrived
		}
		fmt.Println("growing")
	}()
	_, err = world.Grow(ctx, args[0], 2)
	if failure, ok := errors.AsType[*engine.OpError](err); ok && errors.Is(err, engine.ErrPeerLost) {
		fmt.Println("lost", failure.Ranks)
	}
	living, err := world.Shrink(ctx)
	if err != nil {
		return err
	}
	defer living.Close()
	grown, err := living.Grow(ctx, args[0], 2)
	if err != nil {
		return err
	}
	return checkGrown(ctx, grown, 4)
})

func TestGrowLosesARankAndTheShrunkCommunicatorGrows(t *testing.T) {
	t.Parallel()
	ctx, addr := testkit.Context(t), growAddr(t)
	job := procs.Start(t, procs.Spec{Program: grower, Size: 3, Args: []string{addr}})
	require.NoError(t, job[0].Await(ctx, "growing"))
	require.NoError(t, job[1].Process.Kill())
	require.NoError(t, errors.Join(job[0].Await(ctx, "lost [1]"), job[2].Await(ctx, "lost [1]")))
	good := engine.Config{Token: growToken}
	assert.NoError(t, errors.Join(joinAll(ctx, addr, 4, good, good)()...))
	assert.NoError(t, errors.Join(job[0].Wait(ctx), job[2].Wait(ctx)))
}

func TestGrowThatIsCancelledInTheMeetingSaysSo(t *testing.T) {
	t.Parallel()
	ctx, addr := testkit.Context(t), growAddr(t)
	logger, arrived := arrivals()
	cancelled, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for range 3 {
			<-arrived
		}
	}()
	require.NoError(t, engine.RunLocal(ctx, 3, engine.Config{Token: growToken, Logger: logger}, func(ctx context.Context, world *engine.Comm) error {
		own := ctx
		if world.Rank() == 1 {
			own = cancelled
		}
		_, err := world.Grow(own, addr, 1)
		assert.ErrorIs(t, err, engine.ErrAborted)
		if world.Rank() == 1 {
			assert.ErrorIs(t, err, context.Canceled)
		}
		return world.Barrier(ctx)
	}))
}

func TestFailedGrowExcusesNoLaterDeparture(t *testing.T) {
	t.Parallel()
	addr := growAddr(t)
	require.NoError(t, engine.RunLocal(testkit.Context(t), 2, engine.Config{Token: growToken}, func(ctx context.Context, world *engine.Comm) error {
		brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		defer cancel()
		_, err := world.Grow(brief, addr, 1)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		if world.Rank() == 0 {
			failure, _ := errors.AsType[*engine.OpError](world.Barrier(ctx))
			assert.Equal(t, []int{1}, failure.Ranks)
		}
		return nil
	}))
}

func TestJoinWithoutAGrow(t *testing.T) {
	_, err := engine.Join(testkit.Context(t), engine.Config{})
	assert.ErrorIs(t, err, engine.ErrInvalid)
	_, err = engine.Join(testkit.Context(t), engine.Config{Addr: growAddr(t), Token: growToken, Timeout: time.Millisecond})
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "no Grow is under way")
}
