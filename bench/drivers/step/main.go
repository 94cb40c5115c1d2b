//go:build linux

// Step is lbcomm's side of the comparisons of ../../training, written as a user would
// write it. Its cases and output are those of step.py, and gemm:SIZE that of psgemmbench.c.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
)

var (
	inPlace  = flag.Bool("in-place", false, "set SyncConfig.InPlace")
	subgrids = flag.Bool("subgrids", false, "give K-FAC's factors to a secondary grid of half the ranks, with Async")
)

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	m, err := lbcomm.Init(ctx, engine.Config{})
	if err != nil {
		return err
	}
	defer m.Close()
	for _, name := range flag.Args() {
		var seconds float64
		switch kind, rest, _ := strings.Cut(name, ":"); kind {
		case "ddp":
			seconds, err = dataParallelStep(ctx, m)
		case "kfac":
			seconds, err = kfacStep(ctx, m)
		case "gemm":
			seconds, err = distributedProduct(ctx, m, rest)
		case "eigen":
			seconds, err = eigen(ctx, rest)
		case "float32":
			seconds, err = localProduct[float32](rest)
		case "float64":
			seconds, err = localProduct[float64](rest)
		default:
			err = fmt.Errorf("no case %q", kind)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if m.IsWorldMaster() {
			fmt.Printf("%s,%.3f\n", name, seconds*1e6)
		}
	}
	return nil
}

// timeTogether returns the median of the slowest rank's seconds for f.
func timeTogether(ctx context.Context, c *engine.Comm, warmUp, samples int, f func() error) (float64, error) {
	seconds := make([]float64, warmUp+samples)
	for i := range seconds {
		if err := c.Barrier(ctx); err != nil {
			return 0, err
		}
		start := time.Now()
		if err := f(); err != nil {
			return 0, err
		}
		seconds[i] = time.Since(start).Seconds()
	}
	err := engine.AllReduce(ctx, c, seconds, seconds, engine.Max)
	return harness.Median(seconds[warmUp:]), err
}
