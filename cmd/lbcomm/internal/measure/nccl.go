package measure

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
)

// maxCopies bounds the buffers that the calls go round.
const maxCopies = 32

// runNCCL follows nccl-tests: one barrier, then calls back to back on rotating
// buffers, out of place and in place.
func runNCCL(ctx context.Context, s *session, t trial) error {
	const (
		left  = "%s%11v  %12v  %8v  %6v  %6v"
		right = "  %9v  %6v  %6v  %6v"
	)
	iters, warmup := orDefault(s.Iters, 20), orDefault(s.Warmup, 1)
	fmt.Fprintf(s.table, "# %s, warm-up iterations: %d, iterations: %d\n#\n", s.title(t), warmup, iters)
	fmt.Fprintf(s.table, "#%78s%31s\n", "out-of-place", "in-place")
	fmt.Fprintf(s.table, left+right+right+"\n", "#", "size", "count", "type", "redop", "root",
		"time", "algbw", "busbw", "#wrong", "time", "algbw", "busbw", "#wrong")
	fmt.Fprintf(s.table, left+right+"  %9v  %6v  %6v\n", "#", "(B)", "(elements)", "", "", "",
		"(us)", "(GB/s)", "(GB/s)", "", "(us)", "(GB/s)", "(GB/s)")

	first := len(s.results)
	var busBW []float64
	for _, size := range s.sizes(t.verb) {
		t.bytes = int(size)
		about := t.describe()
		line := fmt.Sprintf(left, " ", about.Bytes, t.block(), about.Type, about.RedOp, about.Root)
		for _, t.inPlace = range []bool{false, true} {
			if !t.canRun(t.inPlace) {
				line += fmt.Sprintf(right, "N/A", "N/A", "N/A", "N/A")
				continue
			}
			r, err := timeNCCL(ctx, s, t, warmup*s.Aggregate, iters*s.Aggregate)
			if err != nil {
				return err
			}
			wrong := "N/A"
			if r.Wrong != unchecked {
				wrong = strconv.Itoa(r.Wrong)
			}
			line += fmt.Sprintf("  %9.2f  %6.2f  %6.2f  %6s", r.Micros, r.AlgBW, r.BusBW, wrong)
			busBW = append(busBW, r.BusBW)
		}
		fmt.Fprintln(s.table, line)
	}

	wrong, verdict := totalWrong(s.results[first:]), "OK"
	if wrong > 0 {
		verdict = "FAILED"
	} else if s.Checks == 0 {
		verdict = "UNCHECKED"
	}
	fmt.Fprintf(s.table, "# Out of bounds values : %d %s\n# Avg bus bandwidth    : %.4g\n#\n", wrong, verdict, mean(busBW))
	return nil
}

func timeNCCL(ctx context.Context, s *session, t trial, warmup, calls int) (r result, err error) {
	// As many buffers as fit in the largest size.
	copies := max(1, min(int(slices.Max(s.Sizes))/max(1, t.bytes), calls, maxCopies))
	if t.pattern != nil { // which has many buffers of its own
		copies = 1
	}
	err = s.using(ctx, t, copies, func(loads []workload) error {
		if s.Blocking {
			for i, w := range loads {
				loads[i].call = func() error { return cmp.Or(w.call(), w.wait()) }
			}
		}
		if _, err := elapsed(loads, warmup); err != nil {
			return err
		}
		if err := s.comm.Barrier(ctx); err != nil {
			return err
		}
		seconds, err := elapsed(loads, calls)
		if err != nil {
			return err
		}
		times, wrong, err := s.conclude(ctx, t, loads[0], seconds/float64(calls))
		if err == nil {
			r = s.record(t, []float64{times[0], mean(times), slices.Min(times), slices.Max(times)}[s.Average], wrong)
		}
		return err
	})
	return r, err
}
