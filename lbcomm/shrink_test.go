package lbcomm_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// shrink returns r with the new Manager, or false if r's trainer was dropped.
func (r rank) shrink() (rank, bool) {
	next, err := r.Shrink(r.ctx)
	require.NoError(r, err)
	require.NoError(r, r.Close())
	r.Manager = next
	return r, next != nil
}

func TestShrinkDropsIncompleteTrainers(t *testing.T) {
	run(t, 8, func(r rank) {
		require.NoError(r, r.SplitTrainers(r.ctx, 2, 2))
		cfg := lbcomm.SubgridConfig{}
		if r.TrainerIndex() == 3 {
			cfg = lbcomm.SubgridConfig{Primary: 1, Async: true}
			require.NoError(r, r.SplitTrainerGrid(r.ctx, cfg))
		}
		require.NoError(r, r.World().Barrier(r.ctx))
		require.Len(r, r.members(r.World()), 8)
		r.meet()
		if r.me == 0 {
			require.NoError(r, r.Close())
			return
		}
		assert.Error(r, r.World().Barrier(r.ctx))

		r, kept := r.shrink()
		require.Equal(r, r.me > 1, kept)
		if !kept {
			return
		}
		defer r.Close()
		s := r.Stats()
		assert.Equal(r, []int64{8, 56, 1}, []int64{s.BytesSent, s.BytesReceived, s.GlobalBarriers})
		assert.Equal(r, span(2, 8), r.members(r.World()))
		assert.Equal(r, span(2, 8), r.members(r.Node()))
		assert.Equal(r, []int{r.me/2 - 1, 3}, []int{r.TrainerIndex(), r.NumTrainers()})
		assert.Equal(r, r.me-2, r.WorldRank(r.TrainerIndex(), r.RankInTrainer()))
		assert.Equal(r, cfg, r.Subgrid())
		if cfg.Primary == 0 {
			assert.Equal(r, 2, r.TrainerGrid().Height())
		}
		require.NoError(r, r.InterTrainer().Barrier(r.ctx))
		assert.EqualValues(r, 1, r.Stats().InterTrainerBarriers)
		r.ResetStats()
		assert.Zero(r, r.Stats().BytesSent+r.Stats().Barriers)
	})
}

func TestShrinkWakesRanksThatWaitOnTheOldCommunicators(t *testing.T) {
	run(t, 2, func(r rank) {
		if r.me == 1 {
			_, err := engine.Recv(r.ctx, r.Trainer(), []int{0}, 0, 0)
			assert.ErrorIs(r, err, engine.ErrAborted)
		}
		next, err := r.Shrink(r.ctx)
		require.NoError(r, err)
		assert.Len(r, r.members(next.World()), 2)
		require.NoError(r, next.Close())
		assert.ErrorIs(r, r.World().Barrier(r.ctx), engine.ErrAborted, "failed, and not closed by the new Manager")
	})
}

func TestShrinkAgainAndAgain(t *testing.T) {
	run(t, 4, func(r rank) {
		require.NoError(r, r.SplitTrainers(r.ctx, 1, 0))
		r.meet()
		for gone := range r.me {
			// Whoever leaves next fails nothing by it, so nobody is hurried.
			r, _ = r.shrink()
			assert.Equal(r, r.me-gone-1, r.TrainerIndex())
		}
		require.NoError(r, r.Close())
	})
}

func TestShrinkOfTheOnlyTrainerLeavesNothing(t *testing.T) {
	run(t, 3, func(r rank) {
		if r.me == 1 {
			require.NoError(r, r.Close())
			return
		}
		_, kept := r.shrink()
		assert.False(r, kept)
		_, err := r.Shrink(r.ctx)
		assert.ErrorIs(r, err, engine.ErrClosed)
	})
}

const (
	childRank      = "SHRINK_TEST_RANK"
	childAddr      = "SHRINK_TEST_ADDR"
	childTransport = "SHRINK_TEST_TRANSPORT"
	children       = 6
)

// TestShrinkAfterKills kills rank 0 of three trainers of two, and rank 3 while
// the others recover. The pause between the two only varies where that lands.
func TestShrinkAfterKills(t *testing.T) {
	if os.Getenv(childRank) != "" {
		survive(t)
		return
	}
	for i, pause := range []time.Duration{0, 2 * time.Millisecond, 6 * time.Millisecond, 20 * time.Millisecond} {
		ctx, addr := testkit.Context(t), "file:"+filepath.Join(t.TempDir(), "rendezvous")
		var ranks [children]*exec.Cmd
		var outputs [children]*bufio.Reader
		for me := range ranks {
			cmd := exec.CommandContext(ctx, os.Args[0], "-test.run=^TestShrinkAfterKills$")
			cmd.Env = append(os.Environ(), childRank+"="+strconv.Itoa(me), childAddr+"="+addr,
				childTransport+"="+[]string{"auto", "tcp"}[i%2], "GORACE=atexit_sleep_ms=0")
			cmd.Stderr = os.Stderr
			out, err := cmd.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, cmd.Start())
			ranks[me], outputs[me] = cmd, bufio.NewReader(out)
		}
		for _, out := range outputs {
			line, err := out.ReadString('\n')
			require.NoError(t, err)
			require.Equal(t, "ready\n", line)
		}
		require.NoError(t, ranks[0].Process.Kill())
		time.Sleep(pause)
		require.NoError(t, ranks[3].Process.Kill())

		for me, want := range []string{"", "dropped", "dropped", "", "trainer 0 of [4 5]", "trainer 0 of [4 5]"} {
			text, _ := io.ReadAll(outputs[me])
			if err := ranks[me].Wait(); want != "" {
				assert.NoError(t, err, "rank %d: %s", me, text)
				assert.Contains(t, string(text), want, "rank %d", me)
			}
		}
	}
}

// survive is one process of TestShrinkAfterKills.
func survive(t *testing.T) {
	ctx := testkit.Context(t)
	me, err := strconv.Atoi(os.Getenv(childRank))
	require.NoError(t, err)
	m, err := lbcomm.Init(ctx, engine.Config{
		Rank: me, Size: children, Addr: os.Getenv(childAddr), Token: "test", Transport: os.Getenv(childTransport),
	})
	require.NoError(t, err)
	require.NoError(t, m.SplitTrainers(ctx, 2, 0))
	fmt.Println("ready")
	for m != nil {
		living, err := lbcomm.AllGather(ctx, m.World(), me)
		if err == nil && !slices.Contains(living, 0) && !slices.Contains(living, 3) {
			fmt.Println("trainer", m.TrainerIndex(), "of", living)
			require.NoError(t, m.Close())
			return
		}
		if err != nil {
			next, err := m.Shrink(ctx)
			require.NoError(t, err)
			require.NoError(t, m.Close())
			m = next
		}
	}
	fmt.Println("dropped")
}
