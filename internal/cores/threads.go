package cores

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// share is this process's part of the node's hardware threads, or 0 if it is not known.
var share atomic.Int64

// SetShare says how many of the node's hardware threads are this process's.
func SetShare(threads int) { share.Store(int64(threads)) }

// reserved is the GOMAXPROCS that ReserveProcessor has set, or 0.
var reserved atomic.Int64

var reserveOnce sync.Once

// ReserveProcessor raises GOMAXPROCS by one, the first time that it is called. A goroutine
// that moves data then runs as soon as it is woken. Without a processor to spare it would
// wait until the runtime preempts one that computes, which takes 10 ms each time.
func ReserveProcessor() {
	reserveOnce.Do(func() {
		n := runtime.GOMAXPROCS(0) + 1
		reserved.Store(int64(n))
		runtime.GOMAXPROCS(n)
	})
}

// Processors returns GOMAXPROCS as the program or its launcher has set it.
func Processors() int {
	n := runtime.GOMAXPROCS(0)
	if n == int(reserved.Load()) {
		return n - 1
	}
	return n
}

// Threads returns how many threads this process should compute on.
func Threads() int {
	n := min(Processors(), runtime.NumCPU())
	if limit := int(share.Load()); limit > 0 {
		return min(n, limit)
	}
	return n
}
