// Package measure is `lbcomm bench`: it times the library's calls through the
// public API, and checks their results.
package measure

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"time"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/internal/bytesize"
	"github.com/lbcomm/lbcomm/internal/outfile"
)

// method is one suite's way to time a series of trials and print them.
type method struct {
	name    string
	maxSize bytesize.Size // by default
	run     func(ctx context.Context, s *session, series trial) error
}

var methods = []method{
	{"nccl", 32 << 20, runNCCL},
	{"osu", 1 << 20, runOSU},
	{"peers", 32 << 20, runPeers},
}

// session is one rank's run of a Benchmark.
type session struct {
	*Benchmark
	comm    *engine.Comm
	stream  *cuda.Stream // with Device
	table   io.Writer    // the method's own format; discarded except on rank 0
	csv     io.Writer    // likewise, unless it replaces the table
	results []result
}

// Run is collective. Rank 0 prints to out. A wrong result is an error on all ranks.
func (b *Benchmark) Run(ctx context.Context, c *engine.Comm, out io.Writer) (err error) {
	s := &session{Benchmark: b, comm: c, table: io.Discard, csv: io.Discard}
	if b.Device {
		s.stream, err = openStream(c)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, s.stream.Device().Close()) }()
	}
	if c.Rank() == 0 && b.JSONFile != "" {
		if err := outfile.Check(b.JSONFile, "a file of results", "[\n  {\n    \"op\": ", "null\n"); err != nil {
			return err
		}
		var file *os.File // made now, so that a bad path does not cost the whole run
		file, err = os.Create(b.JSONFile)
		if err != nil {
			return err
		}
		encoder := json.NewEncoder(file)
		encoder.SetIndent("", "  ")
		defer func() { err = errors.Join(err, encoder.Encode(s.results), file.Close()) }()
	}
	printed := &stickyWriter{Writer: out}
	if c.Rank() == 0 && b.CSV {
		s.csv = printed
	} else if c.Rank() == 0 {
		s.table = printed
	}
	fmt.Fprintln(s.csv, csvHeader)
	for _, series := range s.series() {
		if err := b.method.run(ctx, s, series); err != nil {
			return err
		}
	}
	if wrong := totalWrong(s.results); wrong > 0 {
		return fmt.Errorf("%d elements were wrong", wrong)
	}
	return printed.err
}

// A stickyWriter keeps its first error, so that each print need not be checked.
type stickyWriter struct {
	io.Writer
	err error
}

func (w *stickyWriter) Write(p []byte) (n int, _ error) {
	if w.err == nil {
		n, w.err = w.Writer.Write(p)
	}
	return n, w.err
}

// series returns a trial, still without a size, for each verb, type, operator and root.
func (s *session) series() (all []trial) {
	for _, v := range s.verbs {
		verbOps, roots := s.ops, []int{max(s.root, 0)}
		if !v.reduces() {
			verbOps = ops[:1]
		}
		for root := 1; v.root != noRoot && s.root == everyRoot && root < s.comm.Size(); root++ {
			roots = append(roots, root)
		}
		for _, elem := range s.types {
			for _, op := range verbOps {
				for _, root := range roots {
					if defined(op, elem) {
						all = append(all, trial{
							verb: v, elem: elem, op: op, rootRank: root, rank: s.comm.Rank(), ranks: s.comm.Size(),
							input: exactInput(op, s.comm.Size()),
						})
					}
				}
			}
		}
	}
	return all
}

func (s *session) sizes(v verb) bytesize.List {
	switch {
	case v.src == empty:
		return bytesize.List{0}
	case v.pattern != nil && !s.sizesGiven:
		return v.pattern.sizes
	}
	return s.Sizes
}

// using calls use with the given number of workloads for t.
func (s *session) using(ctx context.Context, t trial, copies int, use func([]workload) error) (err error) {
	var loads []workload
	for range copies {
		w, openErr := t.elem.open(ctx, s, t)
		if openErr != nil {
			return openErr
		}
		defer func() { err = errors.Join(err, w.close()) }()
		if err := errors.Join(w.clear(), w.fill()); err != nil {
			return err
		}
		loads = append(loads, w)
	}
	// The last trial's buffers go now, so that no collection falls in the timed part.
	debug.FreeOSMemory()
	return use(loads)
}

// elapsed returns the seconds that the given number of calls take, going round loads.
func elapsed(loads []workload, calls int) (float64, error) {
	next := 0
	start := time.Now()
	for range calls {
		if err := loads[next].call(); err != nil {
			return 0, err
		}
		next++
		if next == len(loads) {
			next = 0
		}
	}
	err := loads[0].wait()
	return time.Since(start).Seconds(), err
}

// check returns the wrong elements of all ranks over the given number of calls.
func (s *session) check(ctx context.Context, w workload, calls int) (int, error) {
	total := []int{0}
	for range calls {
		wrong, err := w.check()
		if err != nil {
			return 0, err
		}
		total[0] += wrong
	}
	err := engine.AllReduce(ctx, s.comm, total, total, engine.Sum)
	return total[0], err
}

// conclude makes the checks that the user asked for, and returns the seconds of
// every rank that takes part in t.
func (s *session) conclude(ctx context.Context, t trial, w workload, seconds float64) (times []float64, wrong int, err error) {
	times, wrong = make([]float64, t.ranks), unchecked
	err = engine.AllGather(ctx, s.comm, times, []float64{seconds})
	if err == nil && s.Checks > 0 {
		wrong, err = s.check(ctx, w, s.Checks)
	}
	if t.pair {
		times = times[:2]
	}
	return times, wrong, err
}

func sum[T int | float64](xs []T) (total T) {
	for _, x := range xs {
		total += x
	}
	return total
}

func mean(xs []float64) float64 { return sum(xs) / float64(len(xs)) }
