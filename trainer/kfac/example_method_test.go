package kfac_test

import (
	"context"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/kfac"
)

// ekfacMethod keeps Eigen's basis, and in it divides by the mean square of the samples' gradients.
type ekfacMethod struct{ kfac.Method[float64] }

func (ekfacMethod) SumMoments(sum *matrix.Dense[float64], samples kfac.Samples[float64], s *kfac.State[float64]) error {
	qa, qg, d := matrix.ToGonum(s.Input.Matrix), matrix.ToGonum(s.Error.Matrix), matrix.ToGonum(s.Scratch)
	x, e, total := matrix.ToGonum(samples.Inputs), matrix.ToGonum(samples.Errors), matrix.ToGonum(sum)
	in, out := d.Dims()
	for i, t := 0, samples.Positions; i < x.RawMatrix().Rows; i += t {
		d.Product(qa.T(), x.Slice(i, i+t, 0, in).T(), e.Slice(i, i+t, 0, out), qg)
		d.MulElem(d, d)
		total.Add(total, d)
	}
	return nil
}

func (ekfacMethod) Apply(dst, grad *matrix.Dense[float64], s *kfac.State[float64]) error {
	qa, qg, d := matrix.ToGonum(s.Input.Matrix), matrix.ToGonum(s.Error.Matrix), matrix.ToGonum(s.Scratch)
	d.Product(qa.T(), matrix.ToGonum(grad), qg)
	d.Apply(func(i, j int, v float64) float64 { return v / (s.Moments.At(i, j) + s.Input.Damping*s.Error.Damping) }, d)
	matrix.ToGonum(dst).Product(qa, d, qg.T())
	return nil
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
			matrix.ToGonum(grad).Mul(matrix.ToGonum(x).T(), matrix.ToGonum(e))
			return []kfac.Samples[float64]{{Inputs: x, Errors: e}}, nil
		})
	})
	fmt.Printf("%.3f %.3f %v\n", grad.At(0, 0), grad.At(1, 0), err)
	// Output: 0.080 0.190 <nil>
}
