//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"time"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
)

func random[F float32 | float64](rows, cols int, draw func() float64) *matrix.Dense[F] {
	data := make([]F, rows*cols)
	for i := range data {
		data[i] = F(draw())
	}
	return matrix.NewDense(rows, cols, data)
}

// operand returns a random matrix whose op is rows×cols, and the elements of that op.
func operand[F float32 | float64](t blas.Transpose, rows, cols int) (*matrix.Dense[F], func(i, j int) F) {
	if t == blas.NoTrans {
		m := random[F](rows, cols, rand.Float64)
		return m, m.At
	}
	m := random[F](cols, rows, rand.Float64)
	return m, func(i, j int) F { return m.At(j, i) }
}

// checkElement keeps a wrong product from being timed.
func checkElement[F float32 | float64](got F, i, j, depth int, a, b func(i, j int) F) error {
	var want float64
	for k := range depth {
		want += float64(a(i, k)) * float64(b(k, j))
	}
	if !(math.Abs(float64(got)-want) <= 1e-4*want) {
		return fmt.Errorf("element (%d, %d) is %v, not %v", i, j, got, want)
	}
	return nil
}

func localProduct[F float32 | float64](spec string) (float64, error) {
	var tA, tB blas.Transpose // whose values are the letters N and T
	var m, n, k int
	if _, err := fmt.Sscanf(spec, "%c%c:%d:%d:%d", &tA, &tB, &m, &n, &k); err != nil {
		return 0, err
	}
	a, atA := operand[F](tA, m, k)
	b, atB := operand[F](tB, k, n)
	c := matrix.NewDense[F](m, n, nil)
	seconds, err := timeAlone(func() error { return matrix.LocalGemm(tA, tB, 1, a, b, 0, c) })
	if err != nil {
		return 0, err
	}
	return seconds, checkElement(c.At(m-1, n-1), m-1, n-1, k, atA, atB)
}

// timeAlone calls f once, and returns the median seconds of further calls.
func timeAlone(f func() error) (float64, error) {
	err := f()
	var seconds []float64
	for end := time.Now().Add(50 * time.Millisecond); err == nil && (len(seconds) < 3 || time.Now().Before(end)); {
		start := time.Now()
		err = f()
		seconds = append(seconds, time.Since(start).Seconds())
	}
	if err != nil {
		return 0, err
	}
	return harness.Median(seconds), nil
}

func distributedProduct(ctx context.Context, m *lbcomm.Manager, size string) (float64, error) {
	n, err := strconv.Atoi(size)
	if err != nil {
		return 0, err
	}
	value := func(i, j int) float32 { return float32(math.Abs(math.Sin(float64(i*n + j)))) }
	var abc [3]*matrix.Dist[float32]
	for i := range abc {
		abc[i], err = matrix.NewDist[float32](m.TrainerGrid(), n, n, matrix.Layout{Rows: matrix.MC, Cols: matrix.MR})
		if err != nil {
			return 0, err
		}
		if err := abc[i].Fill(value); err != nil {
			return 0, err
		}
	}
	c := abc[2]
	seconds, err := timeTogether(ctx, m.Trainer(), 1, 3, func() error {
		return matrix.Gemm(ctx, blas.NoTrans, blas.NoTrans, 1, abc[0], abc[1], 0, c)
	})
	return seconds, errors.Join(err, checkElement(c.Local().At(1, 1), c.GlobalRow(1), c.GlobalCol(1), n, value, value))
}
