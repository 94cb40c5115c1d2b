//go:build linux

package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/matrix"
)

func eigen(ctx context.Context, spec string) (float64, error) {
	switch element, sizes, _ := strings.Cut(spec, ":"); element {
	case "float32":
		return eigenOfFactor[float32](ctx, sizes)
	case "float64":
		return eigenOfFactor[float64](ctx, sizes)
	default:
		return 0, fmt.Errorf("no type %q", element)
	}
}

// eigenOfFactor includes a copy of the factor in the time, since PyTorch leaves its input alone.
func eigenOfFactor[F float32 | float64](ctx context.Context, sizes string) (float64, error) {
	var n, samples int
	if _, err := fmt.Sscanf(sizes, "%d:%d", &n, &samples); err != nil {
		return 0, err
	}
	x := random[F](samples, n, func() float64 { return max(0, rand.NormFloat64()) })
	factor, vectors, values := matrix.NewDense[F](n, n, nil), matrix.NewDense[F](n, n, nil), matrix.NewDense[F](1, n, nil)
	if err := matrix.LocalSyrk(blas.Trans, 1/F(samples), x, 0, factor); err != nil {
		return 0, err
	}
	seconds, err := timeAlone(func() error {
		if err := matrix.Copy(ctx, vectors, factor); err != nil {
			return err
		}
		return matrix.SymmetricEigen(vectors, values)
	})
	if err != nil {
		return 0, err
	}
	// The elements of the last eigenvector all have one sign, as the factor's do.
	last := func(i, j int) F { return F(math.Abs(float64(vectors.At(i, j)))) }
	return seconds, checkElement(values.At(0, n-1)*last(0, n-1), 0, n-1, n, factor.At, last)
}
