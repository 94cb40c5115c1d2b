package testkit

import (
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
)

// tinyBlock is the size of the blocks that the runtime packs smaller objects
// into. The heap profile sees only the object that opens a block.
const tinyBlock = 16

// Allocators calls f so many times, and names the functions that allocated for
// it in every call. What allocates less often is left out, except that an object
// of up to 16 bytes counts as a block of 16 single ones.
//
// Unlike testing.AllocsPerRun it goes by the heap profile's stacks, so a job's
// background work does not count: a handshake allocates hundreds of times, at
// a moment that no test controls. Goroutines that are in Allocators at the same
// time count together. The profile keeps 32 frames, and so sees no deeper into f.
func Allocators(calls int, f func()) (names []string) {
	before := allocationsUnderRepeat()
	stop := profileEveryAllocation()
	repeat(calls, f)
	stop()
	for site, n := range allocationsUnderRepeat() {
		if n-before[site] >= int64(calls) {
			names = append(names, site)
		}
	}
	slices.Sort(names)
	return names
}

// SkipUnlessPoolsKeep skips a test of allocations under the race detector.
func SkipUnlessPoolsKeep(t testing.TB) {
	if Race {
		t.Skip("under the race detector, a sync.Pool drops items on purpose")
	}
}

var profiling struct {
	sync.Mutex
	users, usualRate int
}

func profileEveryAllocation() (stop func()) {
	profiling.Lock()
	defer profiling.Unlock()
	profiling.users++
	if profiling.users == 1 {
		profiling.usualRate, runtime.MemProfileRate = runtime.MemProfileRate, 1
	}
	return func() {
		profiling.Lock()
		defer profiling.Unlock()
		profiling.users--
		if profiling.users == 0 {
			runtime.MemProfileRate = profiling.usualRate
		}
	}
}

// repeat is the frame that marks an allocation as f's.
//
//go:noinline
func repeat(calls int, f func()) {
	for range calls {
		f()
	}
}

// allocationsUnderRepeat bounds from above how often each function has allocated.
func allocationsUnderRepeat() map[string]int64 {
	var marker [1]uintptr
	repeat(1, func() { runtime.Callers(2, marker[:]) })
	counts := make(map[string]int64)
	for _, r := range heapProfile() {
		if !slices.Contains(r.Stack(), marker[0]) {
			continue
		}
		if r.AllocBytes == tinyBlock*r.AllocObjects {
			r.AllocObjects *= tinyBlock
		}
		if name, ok := allocator(r.Stack()); ok {
			counts[name] += r.AllocObjects
		}
	}
	return counts
}

func heapProfile() (records []runtime.MemProfileRecord) {
	runtime.GC() // publishes the latest allocations
	for {
		n, ok := runtime.MemProfile(records, true)
		if ok {
			return records[:n]
		}
		records = make([]runtime.MemProfileRecord, n+n/8)
	}
}

// allocator returns the innermost function outside the runtime, unless the
// allocation refills one of Go's own caches, which a collection empties.
func allocator(stack []uintptr) (name string, ok bool) {
	frames := runtime.CallersFrames(stack)
	for {
		frame, more := frames.Next()
		name = frame.Function
		switch {
		case name == "runtime.acquireSudog", strings.HasPrefix(strings.ToLower(name), "sync.(*pool"):
			return "", false
		case !more || !strings.HasPrefix(name, "runtime."):
			return name, true
		}
	}
}
