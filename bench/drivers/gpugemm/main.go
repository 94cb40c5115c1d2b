// Command gpugemm times matrix.Gemm on GPU 0 at each precision, as gemm.py times PyTorch's
// product. Start it with "lbcomm run".
//
// The matrices are float32, in [MC,MR], with elements drawn evenly from -1 to 1. A time is
// the median on rank 0 of a call, its Sync and a barrier.
package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/matrix"
)

// These are the same in gemm.py.
const (
	size           = 8192
	warmUp, rounds = 3, 15
	rest           = 300 * time.Millisecond // before each series, so that the last one's heat does not slow it
)

func main() {
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "gpugemm:", err)
		os.Exit(1)
	}
}

// element is a hash of its indices, so that any rank can check any result.
func element(i, j int) float32 {
	x := uint64(i*size+j) * 0x9e3779b97f4a7c15
	return float32(int32((x^x>>32)*0xd1b54a32d192ed03>>32)) / (1 << 31)
}

// bench is a rank's state.
type bench struct {
	comm    *engine.Comm
	stream  *cuda.Stream
	a, b, c *matrix.Dist[float32]
}

func run(ctx context.Context) error {
	world, err := engine.Init(ctx, engine.Config{Timeout: time.Minute})
	if err != nil {
		return err
	}
	defer world.Close()
	d, err := cuda.Open(0)
	if err != nil {
		return err
	}
	defer d.Close()
	g, err := grid.New(ctx, world, 0)
	if err != nil {
		return err
	}
	defer g.Close()
	b := &bench{comm: world}
	if b.stream, err = d.NewStream(); err != nil {
		return err
	}
	for _, m := range []**matrix.Dist[float32]{&b.a, &b.b, &b.c} {
		if *m, err = matrix.NewDistOn[float32](b.stream, g, size, size, matrix.Layout{Rows: matrix.MC, Cols: matrix.MR}); err != nil {
			return err
		}
	}
	if err := cmp.Or(b.a.Fill(element), matrix.Copy(ctx, b.b, b.a)); err != nil {
		return err
	}
	if world.Rank() == 0 {
		fmt.Printf("# %s, %d ranks, lbcomm\n", d.Name(), world.Size())
	}
	for _, p := range []matrix.Precision{0, matrix.TF32, matrix.BF16} {
		multiply := func() error { return matrix.Gemm(ctx, blas.NoTrans, blas.NoTrans, 1, b.a, b.b, 0, b.c, p) }
		if err := cmp.Or(b.report(ctx, "product "+p.String(), multiply), b.check(ctx)); err != nil {
			return err
		}
	}
	if world.Size() > 1 {
		return nil
	}
	return b.elementwise(ctx)
}

func (b *bench) elementwise(ctx context.Context) error {
	half, err := matrix.NewDenseOn[engine.BFloat16](b.stream, size, size)
	if err != nil {
		return err
	}
	return cmp.Or(
		b.report(ctx, "convert", func() error { return matrix.Convert(half, b.a) }),
		b.report(ctx, "add scaled", func() error { return matrix.AddScaled(b.c, b.a, 2, b.b) }))
}

func (b *bench) report(ctx context.Context, name string, call func() error) error {
	time.Sleep(rest)
	times := make([]time.Duration, warmUp+rounds)
	for i := range times {
		start := time.Now()
		if err := cmp.Or(call(), b.stream.Sync(ctx), b.comm.Barrier(ctx)); err != nil {
			return err
		}
		times[i] = time.Since(start)
	}
	if b.comm.Rank() == 0 {
		fmt.Printf("%-14s %8.3f ms\n", name, slices.Sorted(slices.Values(times[warmUp:]))[rounds/2].Seconds()*1e3)
	}
	return nil
}

// check keeps a wrong product from being reported. The elements of c are about 30 in size.
func (b *bench) check(ctx context.Context) error {
	const tolerance = 0.5
	rows, cols := b.c.Local().Dims()
	last := matrix.NewDense[float32](1, 1, nil)
	if err := matrix.Copy(ctx, last, b.c.Local().Slice(rows-1, rows, cols-1, cols)); err != nil {
		return err
	}
	i, j, want := b.c.GlobalRow(rows-1), b.c.GlobalCol(cols-1), 0.0
	for k := range size {
		want += float64(element(i, k)) * float64(element(k, j))
	}
	if got := float64(last.At(0, 0)); math.IsNaN(got) || math.Abs(got-want) > tolerance {
		return fmt.Errorf("element (%d, %d) is %v, not %v", i, j, got, want)
	}
	return nil
}
