package trace

import "time"

var epoch = time.Now()

// Now reads this process's monotonic clock. It is positive.
func Now() time.Duration { return time.Since(epoch) + 1 }

// Epoch returns the wall-clock time at which Now was 0, as a Unix time.
func Epoch() time.Duration {
	now := time.Now()
	return time.Duration(now.UnixNano()) - now.Sub(epoch)
}
