package eigen

import (
	"math"

	"github.com/lbcomm/lbcomm/internal/kernel/vector"
)

// secular is the eigenproblem of diag(poles) + ρzzᵀ, where the poles ascend strictly, ρ is
// positive and no z is zero. Its eigenvalues are the roots of
//
//	f(λ) = 1 + Σ weights[i]/(poles[i] − λ), with weights[i] = ρ·z[i]².
//
// One lies between each two poles, and one above the last.
type secular struct {
	poles, weights []float64
	total          float64 // of the weights
	roots          []root
	z              []float64 // for which the computed roots are exact, up to a factor
	vector         []float64
}

// root is an eigenvalue as its offset from the nearest pole. In that form its distances
// from all poles have full relative accuracy, on which the eigenvectors depend.
type root struct{ origin, offset float64 }

// below returns pole − λ.
func (r root) below(pole float64) float64 { return (pole - r.origin) - r.offset }

// reserve makes room for so many poles.
func (s *secular) reserve(k int) {
	resize(&s.poles, k)
	resize(&s.weights, k)
	resize(&s.roots, k)
	resize(&s.z, k)
	resize(&s.vector, k)
}

// solve finds the roots for the given elements of d and z.
//
// Eigenvectors that were formed from z itself would not be orthogonal where roots are close.
// Following Gu and Eisenstat, z is therefore recomputed from the roots, by Löwner's formula.
func (s *secular) solve(d, z []float64, rho float64, indices []int) {
	k := len(indices)
	poles, weights, products := resize(&s.poles, k), resize(&s.weights, k), resize(&s.z, k)
	s.total = 0
	for j, i := range indices {
		poles[j], weights[j], products[j] = d[i], rho*z[i]*z[i], 1
		s.total += weights[j]
	}
	for j := range resize(&s.roots, k) {
		r, own := s.findRoot(j), poles[j]
		s.roots[j] = r
		for i, pole := range poles {
			if i == j {
				products[i] *= r.below(pole)
			} else {
				products[i] *= r.below(pole) / (pole - own)
			}
		}
	}
	for j, i := range indices {
		s.z[j] = math.Copysign(math.Sqrt(-products[j]), z[i])
	}
}

// eigenpair returns eigenvalue j, and its eigenvector with the factor that normalizes it.
// The vector lasts until the next call.
func (s *secular) eigenpair(j int) (value float64, v []float64, scale float64) {
	r := s.roots[j]
	v = resize(&s.vector, len(s.poles))
	for i, pole := range s.poles {
		v[i] = s.z[i] / r.below(pole)
	}
	return r.origin + r.offset, v, 1 / math.Sqrt(vector.SumOfSquares(v))
}

// maxInterpolations is far more than a root usually takes. Bisection then ends the search
// within some 60 steps, so that it cannot fail.
const maxInterpolations = 30

// findRoot returns the root above pole j. Each step solves a model of f that has only the two
// nearest poles. At first they have their own weights, and then those that give the model the
// slope of f's terms on either side, which is Li's "middle way".
func (s *secular) findRoot(j int) root {
	k := len(s.poles)
	if k == 1 {
		return root{s.poles[0], s.total}
	}
	// The sums are split between the poles near and far. near is the origin.
	isLast, split := j == k-1, min(j+1, k-1)
	near, far := j, j+1
	r := root{s.poles[j], s.total}
	if isLast {
		far = j - 1
	} else {
		r.offset = (s.poles[far] - r.origin) / 2
	}
	lower, upper := s.evaluate(r, split)
	if !isLast && 1+lower.sum+upper.sum < 0 {
		near, far = far, near
		r = root{s.poles[near], -r.offset}
	}
	gap := s.poles[far] - r.origin

	// The offset lies between inner and outer. Any closer to the origin, its term outweighs all others.
	outer := r.offset
	inner := math.Copysign(s.weights[near]/(2+2*s.total/math.Abs(outer)), outer)
	nearWeight, farWeight := s.weights[near], s.weights[far]
	for step := 0; ; step++ {
		f := 1 + lower.sum + upper.sum
		if math.Abs(f) <= 4*epsilon[float64]()*(1+math.Abs(lower.sum)+math.Abs(upper.sum)) {
			return r
		}
		if (f < 0) == (r.offset > 0) {
			inner = r.offset
		} else {
			outer = r.offset
		}
		toFar := gap - r.offset
		if step > 0 {
			nearSlope, farSlope := lower.slope, upper.slope
			if near > far {
				nearSlope, farSlope = farSlope, nearSlope
			}
			nearWeight, farWeight = nearSlope*r.offset*r.offset, farSlope*toFar*toFar
		}
		next := modelRoot(f+nearWeight/r.offset-farWeight/toFar, nearWeight, farWeight, gap, isLast)
		if step >= maxInterpolations || !between(inner, next, outer) {
			next = math.Copysign(math.Sqrt(inner*outer), outer)
		}
		if !between(inner, next, outer) {
			return r
		}
		r.offset = next
		lower, upper = s.evaluate(r, split)
	}
}

// between is false for a NaN.
func between(a, x, b float64) bool { return a < x && x < b || b < x && x < a }

// modelRoot solves c − near/x + far/(gap − x) = 0, for the x between 0 and gap, or else for the one
// outside. That is a quadratic equation, and each case takes the formula that does not cancel.
func modelRoot(c, near, far, gap float64, outside bool) float64 {
	a, b := c*gap+far+near, c*gap+far-near
	radical := math.Sqrt(b*b + 4*near*far)
	if outside {
		radical = -radical
	}
	if (a > 0) != outside {
		return 2 * near * gap / (a + radical)
	}
	return (a - radical) / (2 * c)
}

// terms is a part of f's sum, with its derivative.
type terms struct{ sum, slope float64 }

// evaluate returns the terms of the poles before split, and those of the rest.
func (s *secular) evaluate(r root, split int) (lower, upper terms) {
	return sumTerms(s.poles[:split], s.weights, r), sumTerms(s.poles[split:], s.weights[split:], r)
}

func sumTerms(poles, weights []float64, r root) (t terms) {
	weights = weights[:len(poles)]
	for i, pole := range poles {
		inverse := 1 / r.below(pole)
		term := weights[i] * inverse
		t.sum += term
		t.slope += term * inverse
	}
	return t
}
