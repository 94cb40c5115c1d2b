package vector

import (
	"math"
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/kernel/race"
)

// Rule is how an optimizer updates a weight p from its gradient g, and from the state m and v.
// Each begins with g = Scale·g, but does not store that. The GPU's kernels know the values.
type Rule uint8

// The rules.
const (
	// SGD is p −= Rate·(g + Decay·p).
	SGD Rule = iota
	// Momentum is m = Beta·m + (g + Decay·p), and then p −= Rate·m.
	Momentum
	// AdamW is m += Gain1·(g − m) and v = Beta·v + Gain2·g·g, and then
	// p = Decay·p − Rate·m / (Unbias·√v + Eps).
	AdamW
)

// States returns how many of m and v the rule uses.
func (r Rule) States() int { return int(r) }

// Coefficients are the scalars of a Rule. The assembly knows their order.
type Coefficients[F Float] struct{ Scale, Decay, Rate, Beta, Gain1, Gain2, Unbias, Eps F }

// Update applies a rule to each element of p. Operands that it does not use may be nil,
// and none overlaps another.
func Update[F Float](r Rule, k Coefficients[F], p, g, m, v []F) {
	operands := [...][]F{p, g, m, v}
	used, done := operands[:2+r.States()], 0
	for hasLoops && len(p)-done >= stepLen {
		n := min(maxSteps, (len(p)-done)/stepLen) * stepLen
		var at [len(operands)]unsafe.Pointer
		for i, x := range used {
			race.Read(x[done:][:n])
			at[i] = unsafe.Pointer(&x[done:][:n][0])
		}
		r.call(isDouble[F](), &at, n*int(unsafe.Sizeof(p[0])), unsafe.Pointer(&k))
		done += n
	}
	race.Write(p[:done])
	for _, state := range used[2:] {
		race.Write(state[:done])
	}
	updateFrom(done, r, &k, p, g, m, v)
}

// updateFrom is Update in Go, from an index on.
//
//nolint:unconvert // the conversions keep the compiler from fusing products with sums
func updateFrom[F Float](first int, r Rule, k *Coefficients[F], p, g, m, v []F) {
	for i := first; i < len(p); i++ {
		grad := F(k.Scale * g[i])
		switch r {
		case SGD:
			p[i] -= F(k.Rate * (grad + F(k.Decay*p[i])))
		case Momentum:
			m[i] = F(k.Beta*m[i]) + (grad + F(k.Decay*p[i]))
			p[i] -= F(k.Rate * m[i])
		case AdamW:
			m[i] += F(k.Gain1 * (grad - m[i]))
			v[i] = F(k.Beta*v[i]) + F(k.Gain2*grad*grad)
			p[i] = F(k.Decay*p[i]) - k.Rate*m[i]/(F(k.Unbias*F(math.Sqrt(float64(v[i]))))+k.Eps)
		}
	}
}
