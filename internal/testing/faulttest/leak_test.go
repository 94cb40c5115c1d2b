//go:build linux

package faulttest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/jobenv"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// descriptors returns what the process has open.
func descriptors() (targets []string) {
	paths, _ := filepath.Glob("/proc/self/fd/*")
	for _, path := range paths {
		if target, err := os.Readlink(path); err == nil {
			targets = append(targets, target)
		}
	}
	slices.Sort(targets)
	return targets
}

var sharedMapping = regexp.MustCompile(`(?m)^\S+ ...s (?:\S+ +){3}(.*)$`)

// sharedMappings returns the name behind each.
func sharedMappings() (names []string) {
	maps, _ := os.ReadFile("/proc/self/maps")
	for _, match := range sharedMapping.FindAllSubmatch(maps, -1) {
		names = append(names, string(match[1]))
	}
	return names
}

func liveHeap() int {
	runtime.GC()
	runtime.GC() // the first leaves what is in a sync.Pool
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// baseline returns a check that the process holds no more than it does now.
func (r *rank) baseline() (check func()) {
	if self, err := os.FindProcess(os.Getpid()); err == nil { // the first one probes the system
		_ = self.Release()
	}
	goroutines, open, mapped := goleak.IgnoreCurrent(), descriptors(), sharedMappings()
	return func() {
		assert.NoError(r, goleak.Find(goroutines))
		assert.Equal(r, open, descriptors())
		assert.Equal(r, mapped, sharedMappings())
	}
}

func TestCommunicatorsLeaveNothingBehind(t *testing.T) {
	job{size: 3, long: true}.onBoth(t, func(r *rank) {
		require.NoError(r, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 256, Max: 256}))
		use := func(rounds int) {
			for round := range rounds {
				c, err := r.world.Split(r.ctx, round%2*(r.me%2), 0)
				require.NoError(r, err)
				require.NoError(r, allReduce[int](r, c, 1000, engine.Sum))
				require.NoError(r, c.Close())
			}
		}
		use(10)
		heap, open, mapped, goroutines := liveHeap(), len(descriptors()), len(sharedMappings()), runtime.NumGoroutine()
		use(500)
		assert.Less(r, liveHeap()-heap, 256<<10)
		assert.LessOrEqual(r, len(descriptors()), open) // the loser of two crossed dials may have been open
		assert.Len(r, sharedMappings(), mapped)
		r.until("the goroutines to end", func() bool { return runtime.NumGoroutine() <= goroutines })
		r.meet()
	})
}

func TestInitCanBeRepeated(t *testing.T) {
	job{size: 3}.onBoth(t, func(r *rank) {
		for round := range 5 {
			c := r.keep(engine.Init(r.ctx, r.config))
			r.works(c, 0, 1, 2)
			if r.meet(); round%2 == 1 {
				c.Abort(nil)
			}
			require.NoError(r, c.Close())
		}
	})
}

func TestFailedInitsAndLoneCallsLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	job{size: 1}.run(t, func(r *rank) {
		heap, threads := liveHeap(), pprof.Lookup("threadcreate").Count()
		for i := range 100 {
			ctx, cancel := context.WithTimeout(r.ctx, time.Duration(i)*50*time.Microsecond)
			_, err := engine.Init(ctx, engine.Config{Rank: i % 2, Size: 2, Addr: "file:" + filepath.Join(r.board, fmt.Sprint(i))})
			cancel()
			require.ErrorIs(r, err, context.DeadlineExceeded)
		}
		x := []int{1}
		for range 50_000 {
			if engine.AllReduce(r.ctx, r.world, x, x, engine.Sum) != nil || r.world.IBarrier(r.ctx).Wait() != nil {
				r.Fatal(r.world.Err())
			}
		}
		assert.Less(r, liveHeap()-heap, 256<<10)
		assert.Less(r, pprof.Lookup("threadcreate").Count()-threads, 16+runtime.GOMAXPROCS(0))
	})
}

// What has no name cannot outlive SIGKILL, and takes no room in /dev/shm.
func TestRanksHoldNothingThatHasAName(t *testing.T) {
	job{size: 8}.onBoth(t, func(r *rank) {
		c := r.world
		for range 4 {
			c = r.keep(c.Split(r.ctx, 0, -c.Rank()))
			x := make([]uint8, mebi/2)
			require.NoError(r, engine.AllToAll(r.ctx, c, x, x))
		}
		open, nameless := descriptors(), regexp.MustCompile(`^(socket:|pipe:|anon_inode:|/memfd:lbcomm|/sys/fs/cgroup/|/dev/null)`)
		for _, name := range slices.Concat(open, sharedMappings()) {
			assert.Regexp(r, nameless, name)
		}
		sockets, err := os.ReadFile("/proc/net/unix")
		require.NoError(r, err)
		for line := range strings.Lines(string(sockets)) {
			if fields := strings.Fields(line); len(fields) == 8 && slices.Contains(open, "socket:["+fields[6]+"]") {
				assert.Regexp(r, "^@", fields[7])
			}
		}
		r.meet()
	})
}

func TestShrinksLeaveNothingBehind(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	t.Parallel()
	job{size: 2, long: true}.run(t, func(r *rank) {
		shrink := func(times int) {
			for range times {
				c, err := r.world.Shrink(r.ctx)
				require.NoError(r, err)
				require.NoError(r, c.Close())
			}
		}
		shrink(300)
		heap := liveHeap()
		shrink(1000)
		assert.Less(r, liveHeap()-heap, 64<<10)
		r.meet()
	})
}

// holdings is what a process holds.
type holdings struct{ descriptors, mappings, goroutines int }

func currentHoldings() holdings {
	return holdings{len(descriptors()), len(sharedMappings()), runtime.NumGoroutine()}
}

// Rank 1 is replaced again and again, and then rank 0. So a process that leads the meetings and one
// that attends them both live through many heals.
func TestHealsLeaveNothingBehind(t *testing.T) {
	heals := 16
	if testkit.Slow() {
		heals = 200
	}
	t.Parallel()
	job{size: 3, nodes: 2, unjoined: true, long: true}.run(t, func(r *rank) {
		m, err := lbcomm.Init(r.ctx, r.config)
		require.NoError(r, err)
		defer func() { assert.NoError(r, m.Close()) }()
		check := func() {}
		for generation, age := 0, 0; ; generation, age = generation+1, age+1 {
			generation, err = lbcomm.AllReduce(r.ctx, m.World(), generation, engine.Max)
			require.NoError(r, err)
			require.NoError(r, engine.AllToAll(r.ctx, m.World(), make([]int, 3), make([]int, 3))) // makes the links
			victim := 1 - 2*generation/heals
			if age == 2 {
				check = r.holdsNoMoreLater()
			} else if generation == heals || r.me == victim {
				check()
			}
			r.meetAt(fmt.Sprint("generation ", generation))
			if generation == heals {
				break
			}
			if r.me == victim {
				r.beReplaced()
				r.die()
			}
			r.blames(m.World().Barrier(r.ctx), engine.ErrPeerLost, victim)
			healed, err := m.Heal(r.ctx)
			require.NoError(r, err)
			m = healed
			require.Equal(r, []int{victim}, m.Replaced())
		}
		files, err := os.ReadDir(filepath.Dir(strings.TrimPrefix(os.Getenv(jobenv.Addr), "file:")))
		require.NoError(r, err)
		assert.Empty(r, files, "files of the rendezvous")
	})
}

// holdsNoMoreLater is baseline for a process that stays in a job.
func (r *rank) holdsNoMoreLater() (check func()) {
	const crossed = 4 // two ranks that dial each other at once may keep both control connections
	heap, before := liveHeap(), currentHoldings()
	return func() {
		r.until(fmt.Sprintf("no more than %+v", before), func() bool {
			now := currentHoldings()
			return now.descriptors <= before.descriptors+crossed && now.mappings <= before.mappings && now.goroutines <= before.goroutines+2*crossed
		})
		assert.Less(r, liveHeap()-heap, 128<<10)
		r.Logf("from %+v to %+v, and %d more bytes", before, currentHoldings(), liveHeap()-heap)
	}
}
