//go:build !linux

package fakegpu

// threadID is 0 where threads are not told apart.
func threadID() int { return 0 }
