package kfac_test

import (
	"math"
	"math/rand/v2"

	"gonum.org/v1/gonum/mat"
)

// The tests train a small tanh network on a least-squares task, in gonum's types.
const (
	steps     = 20
	batchSize = 13
	rate      = 0.05
)

// The first layer spans two of the panels in which factors are inverted.
var widths = []int{67, 5, 4, 3}

type layer struct {
	w, dw *mat.Dense
	b, db *mat.Dense // nil in the middle layer
	x, e  *mat.Dense
}

type network []*layer

// randomView returns a matrix whose stride exceeds its width.
func randomView(random *rand.Rand, rows, cols int, scale float64) *mat.Dense {
	m := mat.NewDense(rows, cols+2, nil)
	m.Apply(func(int, int, float64) float64 { return scale * random.NormFloat64() }, m)
	return m.Slice(0, rows, 1, cols+1).(*mat.Dense)
}

func newNetwork(seed uint64) (n network) {
	random := rand.New(rand.NewPCG(seed, 0))
	for i, out := range widths[1:] {
		in := widths[i]
		l := &layer{w: randomView(random, in, out, 1/math.Sqrt(float64(in))), dw: randomView(random, in, out, 1)}
		if i != 1 {
			l.b, l.db = randomView(random, 1, out, 0.1), randomView(random, 1, out, 1)
		}
		n = append(n, l)
	}
	return n
}

// passes computes the gradients of the mean loss on rows from to to−1 of a step's batch.
func (n network) passes(step, from, to int) {
	random := rand.New(rand.NewPCG(uint64(step), 1))
	in, out := widths[0], widths[len(n)]
	x := randomView(random, batchSize, in, 1).Slice(from, to, 0, in).(*mat.Dense)
	target := randomView(random, batchSize, out, 0.5).Slice(from, to, 0, out)
	for _, l := range n {
		l.x, x = x, &mat.Dense{}
		x.Mul(l.x, l.w)
		x.Apply(func(_, j int, v float64) float64 {
			if l.b != nil {
				v += l.b.At(0, j)
			}
			return math.Tanh(v)
		}, x)
	}
	var back mat.Dense
	back.Sub(x, target)
	back.Scale(1/float64(to-from), &back)
	for k := len(n) - 1; k >= 0; k-- {
		l := n[k]
		l.e = &mat.Dense{}
		l.e.Apply(func(i, j int, y float64) float64 { return back.At(i, j) * (1 - y*y) }, x)
		l.dw.Mul(l.x.T(), l.e)
		if l.b != nil {
			l.db.Mul(ones(to-from).T(), l.e)
		}
		back.Reset()
		back.Mul(l.e, l.w.T())
		x = l.x
	}
}

func ones(rows int) *mat.Dense {
	m := mat.NewDense(rows, 1, nil)
	m.Apply(func(int, int, float64) float64 { return 1 }, m)
	return m
}

// parameters pairs each of the network's parameters with its gradient.
func (n network) parameters() (pairs [][2]*mat.Dense) {
	for _, l := range n {
		if pairs = append(pairs, [2]*mat.Dense{l.w, l.dw}); l.b != nil {
			pairs = append(pairs, [2]*mat.Dense{l.b, l.db})
		}
	}
	return pairs
}

func (n network) update() {
	for _, p := range n.parameters() {
		p[0].Apply(func(i, j int, w float64) float64 { return w - rate*p[1].At(i, j) }, p[0])
	}
}

// method is K-FAC written down serially, with no regard for cost.
type method struct {
	decay, scale, maxStep float64
	start, target         [2]float64 // dampings of A and G
	warmup                float64
	balance               bool
	computeEvery          int
	updateEvery           func(step int) int
}

// train returns the trained network. With lag, inverses take effect a compute step late.
func (k method) train(lag bool) network {
	n, damping := newNetwork(1), k.start
	averages := make([][2]*mat.Dense, len(n))
	var inUse, latest [][2]*mat.Dense
	for step := range steps {
		n.passes(step, 0, batchSize)
		if step%k.computeEvery == 0 {
			for f := range damping {
				alpha := 2 * math.Log10(k.start[f]/k.target[f]) / k.warmup
				damping[f] = (1-alpha)*damping[f] + alpha*k.target[f]
			}
			inUse, latest = latest, nil
			for i, l := range n {
				if step%k.updateEvery(step) == 0 {
					averages[i] = k.average(averages[i], l)
				}
				latest = append(latest, k.inverses(averages[i], damping))
			}
			if !lag {
				inUse = latest
			}
		}
		for i, inverses := range inUse {
			precondition(n[i], inverses)
		}
		for _, p := range n.parameters() {
			p[1].Scale(k.scale, p[1])
			p[1].Scale(min(1, k.maxStep/(rate*mat.Norm(p[1], 2))), p[1])
		}
		n.update()
	}
	return n
}

func (k method) average(old [2]*mat.Dense, l *layer) [2]*mat.Dense {
	x := l.x
	if l.b != nil {
		x = &mat.Dense{}
		x.Augment(l.x, ones(batchSize))
	}
	factors := [2]*mat.Dense{{}, {}}
	factors[0].Mul(x.T(), x)
	factors[0].Scale(1.0/batchSize, factors[0])
	factors[1].Mul(l.e.T(), l.e)
	factors[1].Scale(batchSize, factors[1])
	for f, m := range old {
		if m != nil {
			factors[f].Apply(func(i, j int, v float64) float64 { return k.decay*m.At(i, j) + (1-k.decay)*v }, factors[f])
		}
	}
	return factors
}

func (k method) inverses(factors [2]*mat.Dense, damping [2]float64) (inverses [2]*mat.Dense) {
	if k.balance {
		mean := func(m *mat.Dense) float64 { return m.Trace() / float64(m.RawMatrix().Rows) }
		pi := math.Sqrt(mean(factors[0]) / mean(factors[1]))
		damping = [2]float64{damping[0] * pi, damping[1] / pi}
	}
	for f, m := range factors {
		damped := mat.DenseCopyOf(m)
		for i := range m.RawMatrix().Rows {
			damped.Set(i, i, m.At(i, i)+damping[f])
		}
		inverses[f] = &mat.Dense{}
		if err := inverses[f].Inverse(damped); err != nil {
			panic(err)
		}
	}
	return inverses
}

func precondition(l *layer, inverses [2]*mat.Dense) {
	grad := l.dw
	if l.b != nil {
		grad = &mat.Dense{}
		grad.Stack(l.dw, l.db)
	}
	var result mat.Dense
	result.Product(inverses[0], grad, inverses[1])
	l.dw.Copy(&result)
	if in, out := l.w.Dims(); l.b != nil {
		l.db.Copy(result.Slice(in, in+1, 0, out))
	}
}
