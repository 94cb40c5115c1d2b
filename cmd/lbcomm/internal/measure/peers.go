package measure

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
)

// These, and all else in this file, must stay as in bench/drivers/mpibench.c.
const (
	batches      = 7
	minCalls     = 1
	maxCalls     = 1 << 16
	batchSeconds = 0.01
	tiny         = 0x1p-120 // normal, and 2^220 times it is still finite
)

// runPeers follows the drivers that bench/ runs on other libraries. It prints
// op,ranks,bytes,median_us: the median over batches of the slowest rank's mean.
func runPeers(ctx context.Context, s *session, t trial) error {
	t.input = func(rank, i int) float64 { return tiny * float64(1+rank+i) }
	t.inPlace = t.oneBuffer || t.name == "allreduce" || t.name == "pingpong"
	name := t.name
	if !t.pair {
		name = cmp.Or(t.alias, name)
	}
	for _, size := range s.sizes(t.verb) {
		t.bytes = int(size)
		err := s.using(ctx, t, 1, func(loads []workload) error {
			before, err := s.check(ctx, loads[0], 1)
			if err != nil {
				return err
			}
			seconds, err := medianBatch(func(calls int) (float64, error) { return batch(ctx, s, t, loads, calls) })
			if err != nil {
				return err
			}
			after, err := s.check(ctx, loads[0], 1)
			if err == nil {
				fmt.Fprintf(s.table, "%s,%d,%d,%.3f\n", name, t.ranks, t.bytes, s.record(t, seconds, before+after).Micros)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// medianBatch doubles the calls in a batch until it lasts long enough, which is also the warm-up.
func medianBatch(secondsPerCall func(calls int) (float64, error)) (float64, error) {
	calls := minCalls
	if _, err := secondsPerCall(calls); err != nil {
		return 0, err
	}
	for ; calls < maxCalls; calls *= 2 {
		seconds, err := secondsPerCall(calls)
		if err != nil {
			return 0, err
		}
		if seconds*float64(calls) >= batchSeconds {
			break
		}
	}
	times := make([]float64, batches)
	for i := range times {
		var err error
		times[i], err = secondsPerCall(calls)
		if err != nil {
			return 0, err
		}
	}
	slices.Sort(times)
	return times[batches/2], nil
}

// batch returns the slowest rank's mean seconds a call. An in-place allreduce multiplies
// the data by the number of ranks, so it runs in bursts with an untimed refill before each.
func batch(ctx context.Context, s *session, t trial, loads []workload, calls int) (float64, error) {
	burst := calls
	grows := t.inPlace && t.reduces() && t.ranks > 1 && (t.pattern == nil || !t.pattern.averages)
	if grows {
		burst = int(220 / math.Log2(float64(t.ranks)))
	}
	total := []float64{0}
	for left := calls; left > 0; left -= burst {
		if grows {
			if err := cmp.Or(loads[0].fill(), loads[0].wait()); err != nil {
				return 0, err
			}
		}
		if err := s.comm.Barrier(ctx); err != nil {
			return 0, err
		}
		seconds, err := elapsed(loads, min(burst, left))
		if err != nil {
			return 0, err
		}
		total[0] += seconds
	}
	err := engine.AllReduce(ctx, s.comm, total, total, engine.Max)
	return total[0] / float64(calls), err
}
