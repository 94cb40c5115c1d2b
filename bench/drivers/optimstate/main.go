//go:build linux

// Optimstate measures AdamW with clipping on the float32 parameters of a transformer's layers, with the
// state whole and sharded over all ranks. It runs under a launcher. On one rank, adamw.py is its peer.
//
//	usage:  optimstate [-layers N] [-width N]
//	output: whole|sharded,ranks,state_bytes,median_us
//
// state_bytes is the growth of the live heap from before the optimizer is made until after its steps,
// so it has its temporaries and communicators too. Both values are the largest over the ranks.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/optim"
)

const warmUp, samples = 3, 21

func main() {
	log.SetFlags(0)
	layers, width := flag.Int("layers", 4, "the transformer's layers"), flag.Int("width", 256, "their width")
	flag.Parse()
	if flag.NArg() > 0 || *layers < 1 || *width < 1 {
		log.Fatal("usage: optimstate [-layers N] [-width N]")
	}
	if err := run(context.Background(), parameters(*layers, *width)); err != nil {
		log.Fatal("optimstate: ", err)
	}
}

// parameters returns the weights and biases of each layer's four products, and of its two normalizations.
func parameters(layers, width int) (params []optim.Param[float32]) {
	random := rand.New(rand.NewPCG(1, 0))
	fill := func(rows, cols int) *matrix.Dense[float32] {
		values := make([]float32, rows*cols)
		for i := range values {
			values[i] = random.Float32() - 0.5
		}
		return matrix.NewDense(rows, cols, values)
	}
	add := func(rows, cols int) {
		params = append(params, optim.Param[float32]{Name: fmt.Sprint(len(params)), Value: fill(rows, cols), Grad: fill(rows, cols), WeightDecay: 0.1})
	}
	for range layers {
		for _, shape := range [][2]int{{3 * width, width}, {width, width}, {4 * width, width}, {width, 4 * width}, {width, 1}, {width, 1}} {
			add(shape[0], shape[1])
			add(1, shape[0])
		}
	}
	return params
}

func run(ctx context.Context, params []optim.Param[float32]) (err error) {
	c, err := engine.Init(ctx, engine.Config{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	for _, mode := range []string{"whole", "sharded"} {
		bytes, micros, err := measure(ctx, c, params, mode == "sharded")
		if err != nil {
			return err
		}
		worst := []float64{bytes, micros}
		if err := engine.AllReduce(ctx, c, worst, worst, engine.Max); err != nil {
			return err
		}
		if c.Rank() == 0 {
			fmt.Printf("%s,%d,%.0f,%.0f\n", mode, c.Size(), worst[0], worst[1])
		}
	}
	return nil
}

func measure(ctx context.Context, c *engine.Comm, params []optim.Param[float32], shard bool) (bytes, micros float64, err error) {
	runtime.GC() // the second collection empties the pools of temporaries
	before := liveHeap()
	opt, err := optim.New(ctx, c, params, optim.Config{Method: optim.AdamW(0.9, 0.999, 1e-8), MaxNorm: 1, Data: c, Shard: shard})
	if err != nil {
		return 0, 0, err
	}
	defer func() { err = errors.Join(err, opt.Close()) }()
	times := make([]float64, warmUp+samples)
	for i := range times {
		start := time.Now()
		if _, err := opt.Step(ctx, 1e-3, 1); err != nil {
			return 0, 0, err
		}
		times[i] = time.Since(start).Seconds() * 1e6
	}
	return liveHeap() - before, harness.Median(times[warmUp:]), nil
}

func liveHeap() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
