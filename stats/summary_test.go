package stats_test

import (
	"fmt"
	"time"

	"github.com/lbcomm/lbcomm/stats"
)

func ExampleSummarize() {
	rank := func(wait time.Duration) stats.Snapshot {
		op := stats.Op{Calls: 10, BytesSent: 80, BytesReceived: 160, Time: wait + time.Millisecond, Wait: wait}
		return stats.Snapshot{Time: op.Time, Wait: op.Wait, Ops: map[string]stats.Op{"allreduce": op}}
	}
	fmt.Print(stats.Summarize([]stats.Snapshot{rank(time.Second), rank(time.Millisecond), rank(2 * time.Second)}))
	// Output:
	// operation  calls  bytes sent  bytes received    time  waiting
	//   allreduce     30         240             480  3.004s   3.001s
	// slowest: rank 1, which waited 1ms; the others waited 1.5s on average
}
