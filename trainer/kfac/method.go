package kfac

import (
	"cmp"
	"context"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/matrix"
)

// A Method turns a layer's factors into a [State], on the ranks that get the samples, and
// applies that to the layer's gradient, on the ranks that train. The Preconditioner carries
// the State from the first to the second, and saves it. So a Method keeps nothing between
// calls, and does not communicate. An error from it fails all ranks.
//
// The matrices of a call are where the layers of its rank are: on the host, or on their stream.
type Method[F float32 | float64] interface {
	// Decompose is called on one rank for each factor. It finds the factor's running average
	// in f.Matrix and zeros in f.Values, and overwrites them with what Apply needs.
	Decompose(f Factor[float64]) error
	// Apply sets dst to the preconditioned gradient. grad is the gradient of the weights, with
	// that of the bias as a last row. Apply changes only dst and s.Scratch.
	Apply(dst, grad *matrix.Dense[F], s *State[F]) error
}

// A MomentMethod is a Method that looks at the samples again once both factors have been
// decomposed, as EKFAC does to measure the gradients in their eigenbasis.
type MomentMethod[F float32 | float64] interface {
	Method[F]
	// SumMoments sets sum, which has the gradient's shape and holds zeros, to a sum over the
	// given samples. The mean over all ranks' samples then enters s.Moments, with Config.Decay.
	//
	// The samples are copies, which it may overwrite, and there is at least one. Inputs has the
	// column of ones if the layer has a bias, Errors is the gradient of each sample's own loss,
	// and Positions is at least 1.
	SumMoments(sum *matrix.Dense[F], samples Samples[F], s *State[F]) error
}

// Factor is one of a layer's two factors, of order n, in the form that a Method gives it.
type Factor[F float32 | float64] struct {
	Matrix  *matrix.Dense[F] // n×n
	Values  *matrix.Dense[F] // 1×n
	Damping float64          // that of the compute step, after Config.BalanceDamping
}

// State is what a Method has made of a layer's samples. It is valid during a call.
type State[F float32 | float64] struct {
	Input, Error Factor[F]        // of A and G, as Decompose left them
	Moments      *matrix.Dense[F] // in a MomentMethod's Apply, its running average; otherwise nil
	Scratch      *matrix.Dense[F] // of the gradient's shape and undefined content, for the Method's use
}

func (s *State[F]) factors() [2]*Factor[F] { return [2]*Factor[F]{&s.Input, &s.Error} }

// cholesky is the default Method: A⁻¹·D·G⁻¹, with damped factors.
type cholesky[F float] struct{}

func (cholesky[F]) Decompose(f Factor[float64]) error {
	diagonal, damping := f.Matrix.Diagonal(), colsOf(f.Values, 0, 1)
	if err := cmp.Or(matrix.Fill(damping, f.Damping), matrix.AddScaled(diagonal, diagonal, 1, damping)); err != nil {
		return err
	}
	return matrix.CholeskyInverse(f.Matrix)
}

func (cholesky[F]) Apply(dst, grad *matrix.Dense[F], s *State[F]) error {
	if shapeOf(s.Input.Matrix).rows == 0 { // a normalization layer
		return matrix.LocalGemm(blas.NoTrans, blas.NoTrans, 1, grad, s.Error.Matrix, 0, dst)
	}
	// The inverses are their own transposes. cuBLAS is faster with those, and the host slower.
	if dst.Stream() != nil {
		return sandwich(dst, grad, s, blas.Trans, blas.Trans)
	}
	return sandwich(dst, grad, s, blas.NoTrans, blas.NoTrans)
}

// sandwich sets dst, which may be m, to the product of the input factor's matrix, m, and
// the error factor's.
func sandwich[F float](dst, m *matrix.Dense[F], s *State[F], left, right blas.Transpose) error {
	if err := matrix.LocalGemm(left, blas.NoTrans, 1, s.Input.Matrix, m, 0, s.Scratch); err != nil {
		return err
	}
	return matrix.LocalGemm(blas.NoTrans, right, 1, s.Scratch, s.Error.Matrix, 0, dst)
}

// Eigen returns the Method that damps the Kronecker product of the factors, and not each
// factor. With A = Qa·diag(a)·Qaᵀ and G = Qg·diag(g)·Qgᵀ, it replaces a gradient D with
// Qa·[(Qaᵀ·D·Qg) ⊘ (a·gᵀ + δ)]·Qgᵀ, where δ is the product of the two dampings.
//
// Its Decompose leaves the eigenvectors in the columns of Matrix, and in Values the
// eigenvalues, ascending and raised to 0 where they are less. Other methods may embed it.
func Eigen[F float32 | float64]() Method[F] { return eigen[F]{} }

type eigen[F float] struct{}

func (eigen[F]) Decompose(f Factor[float64]) error {
	if err := matrix.SymmetricEigen(f.Matrix, f.Values); err != nil {
		return err
	}
	values, err := download(context.Background(), f.Values)
	if err != nil {
		return err
	}
	negative := 0
	for negative < len(values) && values[negative] < 0 {
		negative++
	}
	return matrix.Fill(colsOf(f.Values, 0, negative), 0)
}

func (eigen[F]) Apply(dst, grad *matrix.Dense[F], s *State[F]) error {
	return cmp.Or(
		sandwich(dst, grad, s, blas.Trans, blas.NoTrans),
		matrix.Fill(s.Scratch, F(s.Input.Damping*s.Error.Damping)),
		matrix.LocalGemm(blas.Trans, blas.NoTrans, 1, s.Input.Values, s.Error.Values, 1, s.Scratch),
		matrix.DivElem(dst, dst, s.Scratch),
		sandwich(dst, dst, s, blas.NoTrans, blas.Trans))
}

// methodKind tells the methods whose results and rounding errors this package knows from
// the others. Checkpoints have it in their names.
type methodKind string

const (
	choleskyKind methodKind = "cholesky"
	eigenKind    methodKind = "eigen"
	customKind   methodKind = "custom"
)

// kindOf also returns the method in float64, or nil if it is the user's.
func kindOf[F float](m Method[F]) (methodKind, Method[float64]) {
	switch m.(type) {
	case cholesky[F]:
		return choleskyKind, cholesky[float64]{}
	case eigen[F]:
		return eigenKind, eigen[float64]{}
	}
	return customKind, nil
}
