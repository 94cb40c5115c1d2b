package lbcomm_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
)

func TestMain(m *testing.M) {
	procs.Serve()
	_ = flag.Set("test.parallel", "4") // the parallel tests mostly sleep; the command line overrides it
	testkit.Main(m)
}

// rank is one rank of a test. Its assertions are for the rank's own goroutine:
// a failed require ends the whole job.
type rank struct {
	*lbcomm.Manager
	t   *testing.T
	ctx context.Context
	me  int // in the first World
	// meet waits for all ranks, outside the library. A rank that is about to fail
	// a communicator uses it, lest a slower one fail in the call before.
	meet func()
}

func newMeeting(ctx context.Context, n int) func() {
	var mu sync.Mutex
	arrived, open := 0, make(chan struct{})
	return func() {
		mu.Lock()
		mine := open
		if arrived++; arrived == n {
			close(open)
			arrived, open = 0, make(chan struct{})
		}
		mu.Unlock()
		select {
		case <-mine:
		case <-ctx.Done():
		}
	}
}

type failedRequire struct{}

func (r rank) Errorf(format string, args ...any) {
	r.t.Errorf("rank %d: %s", r.me, fmt.Sprintf(format, args...))
}

func (r rank) FailNow() { panic(failedRequire{}) }

func (r rank) run(body func(rank)) (err error) {
	defer func() {
		if p := recover(); p == (failedRequire{}) {
			err = errors.New("a requirement failed")
		} else if p != nil {
			panic(p)
		}
	}()
	body(r)
	return nil
}

func run(t *testing.T, n int, body func(rank)) {
	t.Helper()
	ctx := testkit.Context(t)
	meet := newMeeting(ctx, n)
	require.NoError(t, lbcomm.RunLocal(ctx, n, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
		return rank{m, t, ctx, m.World().Rank(), meet}.run(body)
	}))
}

// runOnHosts has each rank join by Init, as a process on the given host would.
func runOnHosts(t *testing.T, hosts []string, body func(rank)) {
	t.Helper()
	ctx, addr := testkit.Context(t), "file:"+filepath.Join(t.TempDir(), "rendezvous")
	meet := newMeeting(ctx, len(hosts))
	var ranks sync.WaitGroup
	for me, host := range hosts {
		ranks.Go(func() {
			m, err := lbcomm.Init(ctx, engine.Config{Rank: me, Size: len(hosts), Addr: addr, Token: "test", HostID: host})
			if assert.NoError(t, err) {
				assert.NoError(t, rank{m, t, ctx, me, meet}.run(body))
				assert.NoError(t, m.Close())
			}
		})
	}
	ranks.Wait()
}

// members returns c's world ranks, after showing that c carries data among them.
func (r rank) members(c *engine.Comm) []int {
	got, err := lbcomm.AllGather(r.ctx, c, r.me)
	require.NoError(r, err)
	for i, w := range got {
		require.Equal(r, w, c.WorldRank(i))
	}
	return got
}

// blamed checks that err is an OpError with the sentinel, and returns the ranks at fault.
func (r rank) blamed(err, sentinel error) []int {
	require.ErrorIs(r, err, sentinel)
	var opErr *engine.OpError
	require.ErrorAs(r, err, &opErr)
	return opErr.Ranks
}

// refused is blamed for a refusal, which is the same on all ranks of c.
func (r rank) refused(c *engine.Comm, err error, text string) []int {
	blamed := r.blamed(err, engine.ErrInvalid)
	assert.ErrorContains(r, err, text)
	texts, gatherErr := lbcomm.AllGather(r.ctx, c, err.Error())
	require.NoError(r, gatherErr)
	for _, other := range texts {
		assert.Equal(r, err.Error(), other)
	}
	return blamed
}

func span(from, to int) (ranks []int) {
	for r := from; r < to; r++ {
		ranks = append(ranks, r)
	}
	return ranks
}
