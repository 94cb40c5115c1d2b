package watch

import (
	"context"
	"os"
	"runtime"
	"time"

	"github.com/lbcomm/lbcomm/internal/core/watch/diagnosis"
	"github.com/lbcomm/lbcomm/internal/core/watch/health"
	"github.com/lbcomm/lbcomm/internal/sys"
)

// busyPatience multiplies Patience.Answer for a rank that is busy. Go runs the goroutine that
// answers only after each one that computes has had up to 20 ms, so 48 of them on one
// processor delay an answer by a second.
const busyPatience = 5

// askPatiently waits Patience.Answer for a rank's answer, and longer while the rank shows signs
// of life or this one is itself too busy to read. A frozen rank therefore costs no extra time.
func (j *Job) askPatiently(ctx context.Context, rank int, q health.Question) health.Answer {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	answers := make(chan health.Answer, 1)
	go func() { answers <- j.Peers.Ask(ctx, rank, q) }()

	limit := time.Now().Add(busyPatience * j.Patience.Answer)
	for {
		isBusy := j.watchForLife(rank)
		select {
		case answer := <-answers:
			return answer
		case <-time.After(j.Patience.Answer):
		}
		// Yielding lets the goroutine that reads answers run, and shows how long that one has to wait.
		yielded := time.Now()
		runtime.Gosched()
		busy, delayed := isBusy(), time.Since(yielded) > j.Patience.Answer/2
		if !busy && !delayed || !time.Now().Before(limit) {
			giveUp()
			answer := <-answers
			answer.Busy = busy && answer.Presence == diagnosis.Silent
			return answer
		}
	}
}

// watchForLife returns a function that reports whether a rank has shown signs of life since.
// On this node the kernel tells whether it computes. Elsewhere only its earlier answers do.
func (j *Job) watchForLife(rank int) func() bool {
	pid := j.LocalPIDs[rank]
	if pid == os.Getpid() { // a goroutine rank cannot be frozen while this one runs
		return func() bool { return true }
	}
	before, known := sys.ProcessTime(pid)
	if !known {
		return func() bool { return j.Peers.IsSlow(rank) }
	}
	return func() bool {
		after, _ := sys.ProcessTime(pid)
		return after-before > j.Patience.Answer/50
	}
}
