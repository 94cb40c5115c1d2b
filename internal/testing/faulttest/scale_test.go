//go:build linux

package faulttest

import (
	"context"
	"flag"
	"fmt"
	"math/bits"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

var scale = flag.Bool("scale", false, "run the tests of 128 processes and 1,024 goroutine ranks; -v prints their figures")

func skipUnlessScale(t *testing.T) {
	if !*scale {
		t.Skip("it takes the whole machine; pass -scale")
	}
}

// trainerSetUp splits the world into trainers of eight and across them, as a
// Manager does, and adds 8 B and 256 KiB on all three communicators.
func trainerSetUp(ctx context.Context, world *engine.Comm, keep func(*engine.Comm)) error {
	comms := []*engine.Comm{world}
	for _, color := range []int{world.Rank() / 8, world.Rank() % 8} {
		c, err := world.Split(ctx, color, 0)
		if err != nil {
			return err
		}
		keep(c)
		comms = append(comms, c)
	}
	for _, c := range comms {
		for _, n := range []int{2, 64 << 10} {
			x := slices.Repeat([]float32{1}, n)
			if err := engine.AllReduce(ctx, c, x, x, engine.Sum); err != nil {
				return err
			}
			if x[0] != float32(c.Size()) || x[n-1] != x[0] {
				return fmt.Errorf("the sum of ones on %d ranks is %v", c.Size(), x[0])
			}
		}
	}
	return nil
}

func sockets() int {
	return len(slices.DeleteFunc(descriptors(), func(target string) bool { return !strings.HasPrefix(target, "socket:") }))
}

// resident returns the process's anonymous and shared memory, in bytes. It counts
// the Go runtime and the test's buffers, and in full the pages that peers share.
func resident() (bytes int) {
	status, _ := os.ReadFile("/proc/self/status")
	for _, match := range regexp.MustCompile(`Rss(?:Anon|Shmem):\s+(\d+) kB`).FindAllSubmatch(status, -1) {
		kB, _ := strconv.Atoi(string(match[1]))
		bytes += kB << 10
	}
	return bytes
}

func TestScaleOfProcesses(t *testing.T) {
	skipUnlessScale(t)
	const size, format = 128, "ended at %d with %d sockets and %d bytes\n"
	start := time.Now()
	outputs := job{size: size, nodes: 16, args: []string{"-scale"}}.run(t, func(r *rank) {
		require.NoError(r, trainerSetUp(r.ctx, r.world, func(c *engine.Comm) { r.keep(c, nil) }))
		end := time.Now()
		r.meet()
		fmt.Printf(format, end.UnixNano(), sockets(), resident())
		r.meet()
	})
	if isRank() {
		return
	}
	var last int64
	var mostSockets, mostBytes int
	for _, output := range outputs {
		var end int64
		var sockets, bytes int
		_, err := fmt.Sscanf(output, format, &end, &sockets, &bytes)
		require.NoError(t, err, output)
		last, mostSockets, mostBytes = max(last, end), max(mostSockets, sockets), max(mostBytes, bytes)
	}
	t.Logf("%v; at most %d sockets and %.1f MiB a rank", time.Unix(0, last).Sub(start), mostSockets, float64(mostBytes)/mebi)
	assert.LessOrEqual(t, mostSockets, 6*bits.Len(size))
}

func TestScaleOfGoroutines(t *testing.T) {
	skipUnlessScale(t)
	const size = 1024
	var working sync.WaitGroup
	working.Add(size)
	start := time.Now()
	report := sync.OnceFunc(func() {
		t.Logf("%v; %d sockets and %d goroutines in all, and %.1f MiB a rank",
			time.Since(start), sockets(), runtime.NumGoroutine(), float64(resident())/size/mebi)
	})
	require.NoError(t, runLocal(testkit.Context(t), size, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		err := trainerSetUp(ctx, c, func(*engine.Comm) {})
		if working.Done(); err == nil {
			working.Wait()
			report()
		}
		return err
	}))
}

func TestScaleOfAMismatch(t *testing.T) {
	skipUnlessScale(t)
	err := runLocal(testkit.Context(t), 1024, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		x := make([]int, 8+c.Rank()/400%2)
		return engine.AllReduce(ctx, c, x, x, engine.Sum)
	})
	require.Equal(t, `allreduce #1 on "world": ranks 400-799 passed 9 int64, ranks 0-399,800-1023 passed 8`, withoutSites(err))
}
