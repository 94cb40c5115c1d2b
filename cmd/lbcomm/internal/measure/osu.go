package measure

import (
	"context"
	"fmt"
	"slices"
)

// osuLarge is the size beyond which the OSU benchmarks make fewer calls.
const osuLarge = 8192

// runOSU follows the OSU micro-benchmarks. A collective is timed alone, with an
// untimed barrier after it; pingpong and bandwidth run back to back.
func runOSU(ctx context.Context, s *session, t trial) error {
	t.inPlace = t.oneBuffer || s.InPlace && t.canRun(true)
	full := s.Full && !t.pair
	about := t.describe()
	fmt.Fprintf(s.table, "# %s\n# Datatype: %s, operator: %s, root: %d, in place: %t\n", s.title(t), about.Type, about.RedOp, about.Root, t.inPlace)
	column := "Avg Latency(us)"
	if t.name == "bandwidth" {
		column = "Bandwidth (MB/s)"
	}
	fmt.Fprintf(s.table, "%-10s%20s", "# Size", column)
	if full {
		fmt.Fprintf(s.table, "%20s%20s%12s", "Min Latency(us)", "Max Latency(us)", "Iterations")
	}
	fmt.Fprintln(s.table)

	// Where blocks are moved but not reduced, OSU's size is that of one block.
	blocks := 1
	if t.blocked() && !t.reduces() {
		blocks = t.ranks
	}
	for _, size := range s.sizes(t.verb) {
		t.bytes = int(size) * blocks
		iters, warmup := osuCalls(t.verb, int(size))
		iters, warmup = orDefault(s.Iters, iters), orDefault(s.Warmup, warmup)
		err := s.using(ctx, t, 1, func(loads []workload) error {
			if _, err := timeOSU(ctx, s, t, loads, warmup); err != nil {
				return err
			}
			seconds, err := timeOSU(ctx, s, t, loads, iters)
			if err != nil {
				return err
			}
			times, wrong, err := s.conclude(ctx, t, loads[0], seconds/float64(iters))
			if err != nil {
				return err
			}
			if t.pair {
				times = times[:1]
			}
			r := s.record(t, mean(times), wrong)
			value := r.Micros
			if t.name == "bandwidth" {
				value = r.AlgBW * 1e3
			}
			fmt.Fprintf(s.table, "%-10d%20.2f", r.Bytes/blocks, value)
			if full {
				fmt.Fprintf(s.table, "%20.2f%20.2f%12d", t.micros(slices.Min(times)), t.micros(slices.Max(times)), iters)
			}
			fmt.Fprintln(s.table)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func osuCalls(v verb, size int) (iters, warmup int) {
	small, large := [2]int{1000, 100}, [2]int{100, 10}
	switch v.name {
	case "pingpong":
		small, large = [2]int{10000, 100}, [2]int{1000, 10}
	case "bandwidth":
		small, large = [2]int{100, 10}, [2]int{20, 2}
	}
	if size > osuLarge {
		return large[0], large[1]
	}
	return small[0], small[1]
}

func timeOSU(ctx context.Context, s *session, t trial, loads []workload, calls int) (total float64, err error) {
	together := 1
	if t.pair {
		together = calls
	}
	for done := 0; done < calls; done += together {
		if err := s.comm.Barrier(ctx); err != nil {
			return 0, err
		}
		seconds, err := elapsed(loads, together)
		if err != nil {
			return 0, err
		}
		total += seconds
	}
	return total, nil
}
