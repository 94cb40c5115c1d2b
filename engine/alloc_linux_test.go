package engine_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// limitAddressSpace is ulimit -v, with that much room beyond what is in use.
func limitAddressSpace(room uint64) error {
	statm, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		return err
	}
	pages, err := strconv.ParseUint(strings.Fields(string(statm))[0], 10, 64)
	if err != nil {
		return err
	}
	return setLimit(unix.RLIMIT_AS, pages*uint64(os.Getpagesize())+room)
}

// sharedBytes returns the RAM behind this process's anonymous files.
func sharedBytes() (total int64) {
	paths, _ := filepath.Glob("/proc/self/fd/*") // the pattern is valid
	for _, path := range paths {
		var stat unix.Stat_t
		if name, _ := os.Readlink(path); strings.HasPrefix(name, "/memfd:") && unix.Stat(path, &stat) == nil {
			total += stat.Blocks * 512
		}
	}
	return total
}

var allocsTwice = defineRank("allocs twice", func(_ context.Context, c *engine.Comm) error {
	const size = 20_001
	for range 2 {
		buf, err := engine.Alloc[byte](c, size)
		if err != nil {
			return err
		}
		if slices.Max(buf) != 0 {
			return errors.New("Alloc returned old bytes")
		}
		copy(buf, slices.Repeat([]byte{1}, size))
		if err := errors.Join(unix.Mlock(buf), engine.Free(c, buf)); err != nil {
			return err
		}
	}
	fmt.Println("kept", sharedBytes())
	return nil
})

func TestAllocAfterLockedMemoryIsFreedReturnsZeros(t *testing.T) {
	for _, restriction := range []string{"none", "no MADV_REMOVE", "no memfd_create", "no fallocate"} {
		job := procs.Start(t, procs.Spec{Program: allocsTwice, Size: 1, Args: []string{restriction}})
		require.NoError(t, job.Wait(testkit.Context(t)), restriction)
		if restriction != "no MADV_REMOVE" {
			assert.Contains(t, job[0].Output(), "kept 0\n", restriction)
		}
	}
}

var allocsTooMuch = defineRank("allocs too much", func(_ context.Context, c *engine.Comm) error {
	if err := limitAddressSpace(512 << 20); err != nil {
		return err
	}
	_, err := engine.Alloc[byte](c, 1<<30)
	fmt.Println(errors.Is(err, engine.ErrInvalid), "kept", sharedBytes())
	return nil
})

func TestFailedAllocKeepsNothing(t *testing.T) {
	for _, restriction := range []string{"none", "no memfd_create"} {
		job := procs.Start(t, procs.Spec{Program: allocsTooMuch, Size: 1, Args: []string{restriction}})
		require.NoError(t, job.Wait(testkit.Context(t)))
		assert.Contains(t, job[0].Output(), "true kept 0\n", restriction)
	}
}

// broadcastEnd checks a broadcast of the last 16 MiB of an allocation on rank 0,
// which is enough to be read in place.
func broadcastEnd(ctx context.Context, c *engine.Comm, allocated int) error {
	buf := make([]int32, 4<<20)
	if c.Rank() == 0 {
		whole, err := engine.Alloc[int32](c, allocated/4+1)
		if err != nil {
			return err
		}
		buf = whole[len(whole)-len(buf):]
		for i := range buf {
			buf[i] = int32(i)
		}
	}
	if err := engine.Broadcast(ctx, c, buf, 0); err != nil {
		return err
	}
	for i, got := range buf {
		if got != int32(i) {
			return fmt.Errorf("element %d is %d", i, got)
		}
	}
	return nil
}

var readsWithLittleRoom = defineRank("reads with little room", func(ctx context.Context, c *engine.Comm) error {
	if c.Rank() == 1 {
		if err := limitAddressSpace(500 << 20); err != nil {
			return err
		}
	}
	return broadcastEnd(ctx, c, 256<<20)
})

func TestAPeerNeedsNoRoomForAllOfAnAllocation(t *testing.T) {
	job := procs.Start(t, procs.Spec{Program: readsWithLittleRoom, Size: 2, Env: func(int) []string {
		return []string{"MALLOC_ARENA_MAX=1"} // or with cgo each thread takes 64 MiB of the room
	}})
	require.NoError(t, job.Wait(testkit.Context(t)))
}

var printsTransports = defineRank("prints transports", func(ctx context.Context, c *engine.Comm) error {
	ranks := []int{c.Rank(), c.Rank(), c.Rank()}
	if err := engine.AllToAll(ctx, c, ranks, ranks); err != nil || !slices.Equal(ranks, []int{0, 1, 2}) {
		return errors.Join(err, fmt.Errorf("got %v", ranks))
	}
	if err := async.WaitAll(c.IBarrier(ctx), c.IBarrier(ctx), c.IBarrier(ctx)); err != nil { // their frames are coalesced
		return err
	}
	for route := range c.Stats().Wire {
		fmt.Printf("%s to %d\n", route.Transport, route.Peer)
	}
	return broadcastEnd(ctx, c, 16<<20)
})

func TestRanksThatCannotShareMemoryUseTCP(t *testing.T) {
	const toTCP, toPrivate = "out of reach of shared memory", "Alloc returns private memory"
	type setting struct {
		restriction  string
		ranks        []int
		tcp, private bool
	}
	for _, c := range testkit.Cases([]setting{
		{"no memfd_create", []int{2}, true, false},
		{"no fallocate", []int{0}, false, true},
	}, []setting{
		{"no memfd_create", []int{0, 1, 2}, true, true},
		{"ulimit -f 1024", []int{0}, true, true},
		{"no SCM_RIGHTS", []int{1}, true, false},
		{"no shared mmap", []int{1}, true, false},
		{"ulimit -f 30000", []int{0}, false, true},
	}...) {
		t.Run(fmt.Sprint(c.restriction, c.ranks), func(t *testing.T) {
			args := []string{"none", "none", "none"}
			for _, rank := range c.ranks {
				args[rank] = c.restriction
			}
			job := procs.Start(t, procs.Spec{Program: printsTransports, Size: 3, Args: args})
			require.NoError(t, job.Wait(testkit.Context(t)))
			for rank, process := range job {
				output := process.Output()
				for peer := range job {
					want := "shm"
					if c.tcp && (slices.Contains(c.ranks, rank) || slices.Contains(c.ranks, peer)) {
						want = "tcp"
					}
					assert.Equal(t, peer != rank, strings.Contains(output, fmt.Sprintf("%s to %d\n", want, peer)), output)
				}
				assert.Equal(t, c.tcp, strings.Count(output, toTCP) == 1, output)
				assert.Equal(t, c.private && rank == 0, strings.Contains(output, toPrivate), output)
			}
		})
	}
}
