package kfac

import (
	"math"

	"github.com/lbcomm/lbcomm/matrix"
)

// A float32 model computes in float32 where that keeps a layer's result well within 1% of
// float64's, and in float64 where it may not. Rounding errors of 2⁻²⁴ enter twice: when
// the factors are summed, and when the inverses are applied. Conditioning amplifies both.
const (
	// maxSumCondition bounds a factor's trace over its damping.
	maxSumCondition = 1 << 15
	// maxApplyCondition bounds the product of the two factors' condition numbers.
	maxApplyCondition = 1 << 15
)

func isDouble[T float]() bool {
	_, double := any(T(0)).(float64)
	return double
}

// leastDamping returns the least that a layer's factors, with these traces, will be damped by.
// It is 0 where nothing is known: of DampingAt's future, and of methods that do not damp each factor.
func (c Config) leastDamping(kind methodKind, traces [2]float64, orders [2]int) [2]float64 {
	if c.DampingAt != nil || kind != choleskyKind {
		return [2]float64{}
	}
	least := func(d Damping) float64 { return min(d.Start, d.Target) }
	return c.balanced([2]float64{least(c.InputDamping), least(c.ErrorDamping)}, traces, orders)
}

// growth is the factor by which the error of a long sum may exceed what those bounds assume.
// Where terms repeat, as samples and binary features do, their rounding errors do not cancel.
func growth(terms int) float64 { return max(1, float64(terms)/16) }

// sumFitsSingle reports whether float32 can add up a factor from so many terms. size is
// the factor's Frobenius norm, or its trace, which bounds that.
func sumFitsSingle(size, damping float64, terms int) bool {
	return size*growth(terms) <= maxSumCondition*damping && fitsSingle(damping)
}

// minNormRatio returns the least ratio of a result's norm to its gradient's at which float32
// products with this state are accurate enough. A smaller one shows too much cancellation.
func minNormRatio[T float](kind methodKind, s *State[T]) (float64, error) {
	typical, terms := 1.0, 0
	for _, f := range s.factors() {
		switch order := shapeOf(f.Matrix).rows; {
		case order == 0:
		case kind == eigenKind:
			typical /= f.Damping
			terms += 2 * matrix.SummationDepth(f.Matrix.Stream(), order)
		default:
			norm, err := matrix.LocalNorm(f.Matrix)
			if err != nil {
				return 0, err
			}
			typical *= norm / math.Sqrt(float64(order))
			terms += matrix.SummationDepth(f.Matrix.Stream(), order)
		}
	}
	return typical * growth(terms) / maxApplyCondition, nil
}

// condition estimates how much a decomposed factor amplifies the errors of applying it in
// float32. The factor's norm bounds its largest eigenvalue. The errors are random, and so
// meet the inverse's root mean square eigenvalue, not its largest. For Eigen only the
// damping bounds that.
func condition(kind methodKind, factorNorm, decomposedNorm float64, order int, damping float64) float64 {
	typical := 1 / damping
	switch kind {
	case customKind: // there is no float64 to fall back on
		return 1
	case choleskyKind:
		typical = decomposedNorm / math.Sqrt(float64(order))
	}
	estimate := (factorNorm + damping) * typical
	if !fitsSingle(typical) || !finite(estimate) {
		return math.Inf(1)
	}
	return estimate
}

// fitsSingle reports whether products of a few numbers of x's size stay normal float32s.
func fitsSingle(x float64) bool { return x > 1e-10 && x < 1e10 }
