package kfac_test

import (
	"cmp"
	"context"
	"fmt"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/kfac"
)

// ekfacMethod keeps Eigen's basis, and in it divides by the mean square of the samples' gradients.
type ekfacMethod struct{ kfac.Method[float64] }

// rotate takes m into the eigenbasis with (Trans, NoTrans), and out of it with (NoTrans, Trans).
func rotate(dst, m *matrix.Dense[float64], s *kfac.State[float64], left, right blas.Transpose) error {
	return cmp.Or(matrix.LocalGemm(left, blas.NoTrans, 1, s.Input.Matrix, m, 0, s.Scratch),
		matrix.LocalGemm(blas.NoTrans, right, 1, s.Scratch, s.Error.Matrix, 0, dst))
}

func (ekfacMethod) SumMoments(sum *matrix.Dense[float64], samples kfac.Samples[float64], s *kfac.State[float64]) error {
	rows, _ := samples.Inputs.Dims()
	in, out := sum.Dims()
	d, err := matrix.NewDenseOn[float64](sum.Stream(), in, out) // one sample's gradient
	for i, t := 0, samples.Positions; i < rows && err == nil; i += t {
		err = cmp.Or(matrix.LocalGemm(blas.Trans, blas.NoTrans, 1, samples.Inputs.Slice(i, i+t, 0, in), samples.Errors.Slice(i, i+t, 0, out), 0, d),
			rotate(d, d, s, blas.Trans, blas.NoTrans), matrix.MulElem(d, d, d), matrix.AddScaled(sum, sum, 1, d))
	}
	return cmp.Or(err, d.Free())
}

func (ekfacMethod) Apply(dst, grad *matrix.Dense[float64], s *kfac.State[float64]) error {
	return cmp.Or(rotate(dst, grad, s, blas.Trans, blas.NoTrans),
		matrix.Fill(s.Scratch, s.Input.Damping*s.Error.Damping), matrix.AddScaled(s.Scratch, s.Scratch, 1, s.Moments),
		matrix.DivElem(dst, dst, s.Scratch), rotate(dst, dst, s, blas.NoTrans, blas.Trans))
}

// For two orthogonal samples, EKFAC gives the natural gradient: (3, 4)/25 + (−16, 12)/400.
func ExampleMomentMethod() {
	w, grad := matrix.NewDense[float64](2, 1, nil), matrix.NewDense[float64](2, 1, nil)
	x, e := matrix.NewDense(2, 2, []float64{3, 4, -8, 6}), matrix.NewDense(2, 1, []float64{0.5, 1})
	layers := []kfac.Layer[float64]{{Weights: w, WeightGrad: grad, Method: ekfacMethod{kfac.Eigen[float64]()}}}
	err := lbcomm.RunLocal(context.Background(), 1, engine.Config{}, func(ctx context.Context, m *lbcomm.Manager) error {
		p, err := kfac.New(ctx, m, layers, kfac.Config{MaxStep: -1})
		if err != nil {
			return err
		}
		defer p.Close(ctx)
		return p.Step(ctx, 1, func(context.Context) ([]kfac.Samples[float64], error) {
			return []kfac.Samples[float64]{{Inputs: x, Errors: e}}, matrix.LocalGemm(blas.Trans, blas.NoTrans, 1, x, e, 0, grad)
		})
	})
	fmt.Printf("%.3f %.3f %v\n", grad.At(0, 0), grad.At(1, 0), err)
	// Output: 0.080 0.190 <nil>
}
