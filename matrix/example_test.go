package matrix_test

import (
	"context"
	"errors"
	"fmt"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/mat"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/matrix"
)

// A view of a gonum matrix is summed in place; the last column stays as it was.
func ExampleAllReduce() {
	err := engine.RunLocal(context.Background(), 3, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		m := mat.NewDense(2, 3, []float64{1, 2, 0.5, 3, 4, 0.5})
		if err := matrix.AllReduce(ctx, c, matrix.FromGonum(m).Slice(0, 2, 0, 2), engine.Sum); err != nil {
			return err
		}
		if c.Rank() == 0 {
			fmt.Println(m.RawRowView(0), m.RawRowView(1))
		}
		return nil
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output: [3 6 0.5] [9 12 0.5]
}

func ExampleRedistribute() {
	err := engine.RunLocal(context.Background(), 6, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		g, err := grid.New(ctx, c, 2)
		if err != nil {
			return err
		}
		defer g.Close()
		byColumn, err := matrix.NewDist[float64](g, 5, 7, matrix.Layout{Rows: matrix.Star, Cols: matrix.VC})
		if err != nil {
			return err
		}
		if err := byColumn.Fill(func(i, j int) float64 { return float64(10*i + j) }); err != nil {
			return err
		}
		byElement, err := matrix.NewDist[float64](g, 5, 7, matrix.Layout{Rows: matrix.MC, Cols: matrix.MR})
		if err != nil {
			return err
		}
		if err := matrix.Redistribute(ctx, byElement, byColumn); err != nil {
			return err
		}
		if c.Rank() == 3 {
			fmt.Println(mat.Formatted(matrix.ToGonum(byElement.Local())))
		}
		return nil
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output:
	// ⎡11  14⎤
	// ⎣31  34⎦
}

// Each rank holds some columns of X, and all get X·Xᵀ.
func ExampleGemm() {
	err := engine.RunLocal(context.Background(), 4, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		g, err := grid.New(ctx, c, 0)
		if err != nil {
			return err
		}
		defer g.Close()
		x, err := matrix.NewDist[float32](g, 2, 100, matrix.Layout{Rows: matrix.Star, Cols: matrix.VC})
		if err != nil {
			return err
		}
		if err := x.Fill(func(i, _ int) float32 { return float32(i + 1) }); err != nil {
			return err
		}
		gram, err := matrix.NewDist[float32](g, 2, 2, matrix.Layout{Rows: matrix.Star, Cols: matrix.Star})
		if err != nil {
			return err
		}
		if err := matrix.Gemm(ctx, blas.NoTrans, blas.Trans, 1, x, x, 0, gram); err != nil {
			return err
		}
		if c.Rank() == 0 {
			fmt.Println(gram.Local().Raw())
		}
		return nil
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output: [100 200 200 400] 2
}

// Two ranks share the weights of a layer by its inputs, four at a time. Each multiplies
// what it holds, and Contract adds up their products.
func ExampleContract() {
	err := engine.RunLocal(context.Background(), 2, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		g, err := grid.New(ctx, c, 2)
		if err != nil {
			return err
		}
		defer g.Close()
		byInput := matrix.Layout{Rows: matrix.Star, Cols: matrix.MC.Block(4)}
		x, errX := matrix.NewDist[float32](g, 1, 8, byInput)
		w, errW := matrix.NewDist[float32](g, 2, 8, byInput)
		y, errY := matrix.NewDist[float32](g, 1, 2, matrix.Layout{Rows: matrix.Star, Cols: matrix.Star})
		if err := errors.Join(errX, errW, errY); err != nil {
			return err
		}
		errX = x.Fill(func(_, j int) float32 { return float32(j) })
		errW = w.Fill(func(i, _ int) float32 { return float32(i + 1) })
		if err := errors.Join(errX, errW, matrix.LocalGemm(blas.NoTrans, blas.Trans, 1, x, w, 0, y)); err != nil {
			return err
		}
		term := y.Local().At(0, 0)
		if err := matrix.Contract(ctx, y, y); err != nil {
			return err
		}
		if c.Rank() == 0 {
			fmt.Println(term, "of", y.Local().At(0, 0))
		}
		return nil
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output: 6 of 28
}

// Each rank holds some columns, and all get the maximum of each row and the norm.
func ExampleReduceRows() {
	err := engine.RunLocal(context.Background(), 3, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		g, err := grid.New(ctx, c, 0)
		if err != nil {
			return err
		}
		defer g.Close()
		a, err := matrix.NewDist[float64](g, 2, 3, matrix.Layout{Rows: matrix.Star, Cols: matrix.VC})
		if err != nil {
			return err
		}
		if err := a.Fill(func(i, j int) float64 { return [][]float64{{1, 2, 2}, {12, -4, 0}}[i][j] }); err != nil {
			return err
		}
		largest := make([]float64, 2)
		if err := matrix.ReduceRows(ctx, matrix.NewDense(2, 1, largest), a, engine.Max); err != nil {
			return err
		}
		norm, err := matrix.Norm(ctx, a)
		if c.Rank() == 0 {
			fmt.Println(largest, norm)
		}
		return err
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output: [2 12] 13
}

// Only the upper triangle counts. An eigenvector's sign is arbitrary.
func ExampleSymmetricEigen() {
	m := matrix.NewDense(2, 2, []float64{
		5, 2,
		0, 2,
	})
	values := matrix.NewDense[float64](1, 2, nil)
	if err := matrix.SymmetricEigen(m, values); err != nil {
		fmt.Println(err)
		return
	}
	for j := range 2 {
		fmt.Printf("%.3g along (1, %.3g)\n", values.At(0, j), m.At(1, j)/m.At(0, j))
	}
	// Output:
	// 1 along (1, -2)
	// 6 along (1, 0.5)
}
