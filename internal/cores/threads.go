package cores

import (
	"runtime"
	"sync/atomic"
)

// share is this process's part of the node's hardware threads, or 0 if it is not known.
var share atomic.Int64

// SetShare says how many of the node's hardware threads are this process's.
func SetShare(threads int) { share.Store(int64(threads)) }

// Threads returns how many threads this process should compute on.
func Threads() int {
	n := min(runtime.GOMAXPROCS(0), runtime.NumCPU())
	if limit := int(share.Load()); limit > 0 {
		return min(n, limit)
	}
	return n
}
