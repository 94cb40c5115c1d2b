package kfac_test

import (
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/mat"
)

// The tests train a small tanh network on a least-squares task, in gonum's types.
const (
	steps     = 20
	batchSize = 13
	rate      = 0.05
)

// A spec describes a layer, which is applied at so many positions of each sample.
type spec struct {
	in, out, positions  int
	bias, normalization bool
}

var (
	// Its first layer spans two of the panels in which factors are inverted.
	perceptron = []spec{{67, 5, 1, true, false}, {5, 4, 1, false, false}, {4, 3, 1, true, false}}
	narrow     = perceptron[1:]
	// Its factors have full rank, and so eigenvectors that do not depend on rounding.
	convolutional = []spec{{6, 4, 3, true, false}, {4, 4, 3, true, true}, {6, 2, 2, false, false}, {4, 3, 1, true, false}, {3, 3, 1, false, true}}
)

type layer struct {
	spec
	w, dw *mat.Dense
	b, db *mat.Dense // or nil
	x, e  *mat.Dense
}

type network []*layer

// randomView returns a matrix whose stride exceeds its width.
func randomView(random *rand.Rand, rows, cols int, scale float64) *mat.Dense {
	m := mat.NewDense(rows, cols+2, nil)
	m.Apply(func(int, int, float64) float64 { return scale * random.NormFloat64() }, m)
	return m.Slice(0, rows, 1, cols+1).(*mat.Dense)
}

func newNetwork(specs []spec, seed uint64) (n network) {
	random := rand.New(rand.NewPCG(seed, 0))
	for _, s := range specs {
		rows := s.in
		if s.normalization {
			rows = 1
		}
		l := &layer{spec: s, w: randomView(random, rows, s.out, 1/math.Sqrt(float64(rows))), dw: randomView(random, rows, s.out, 1)}
		if s.bias {
			l.b, l.db = randomView(random, 1, s.out, 0.1), randomView(random, 1, s.out, 1)
		}
		n = append(n, l)
	}
	return n
}

// reshaped returns m's elements in rows of the given length.
func reshaped(m *mat.Dense, cols int) *mat.Dense {
	if m.RawMatrix().Cols == cols {
		return m
	}
	data := mat.DenseCopyOf(m).RawMatrix().Data
	return mat.NewDense(len(data)/cols, cols, data)
}

// linear returns the weights as the matrix that multiplies the inputs.
func (l *layer) linear() mat.Matrix {
	if l.normalization {
		return mat.NewDiagDense(l.out, l.w.RawRowView(0))
	}
	return l.w
}

// passes computes the gradients of the mean loss on samples from to to−1 of a step's batch.
func (n network) passes(step, from, to int) {
	random := rand.New(rand.NewPCG(uint64(step), 1))
	in, out := n[0].in*n[0].positions, n[len(n)-1].out
	x := randomView(random, batchSize, in, 1).Slice(from, to, 0, in).(*mat.Dense)
	target := randomView(random, batchSize, out, 0.5).Slice(from, to, 0, out)
	for _, l := range n {
		l.x, x = reshaped(x, l.in), &mat.Dense{}
		x.Mul(l.x, l.linear())
		x.Apply(func(_, j int, v float64) float64 {
			if l.b != nil {
				v += l.b.At(0, j)
			}
			return math.Tanh(v)
		}, x)
	}
	back := &mat.Dense{}
	back.Sub(x, target)
	back.Scale(1/float64(to-from), back)
	for _, l := range slices.Backward(n) {
		l.e, back = &mat.Dense{}, reshaped(back, l.out)
		l.e.Apply(func(i, j int, y float64) float64 { return back.At(i, j) * (1 - y*y) }, reshaped(x, l.out))
		l.setGradient(l.gradient(0, to-from))
		back = &mat.Dense{}
		back.Mul(l.e, l.linear().T())
		x = l.x
	}
}

// inputs has the bias's column of ones.
func (l *layer) inputs() *mat.Dense {
	if l.b == nil {
		return l.x
	}
	x := &mat.Dense{}
	x.Augment(l.x, ones(l.x.RawMatrix().Rows))
	return x
}

// gradient returns the terms of some samples, for weights and bias in one matrix.
func (l *layer) gradient(from, to int) *mat.Dense {
	x, d := l.inputs(), &mat.Dense{}
	from, to = from*l.positions, to*l.positions
	d.Mul(x.Slice(from, to, 0, x.RawMatrix().Cols).T(), l.e.Slice(from, to, 0, l.out))
	if !l.normalization {
		return d
	}
	var row []float64
	for j := range l.out {
		row = append(row, d.At(j, j))
	}
	if l.b != nil {
		row = append(row, d.RawRowView(l.in)...)
	}
	return mat.NewDense(1, len(row), row)
}

func (l *layer) setGradient(d *mat.Dense) {
	l.dw.Copy(d)
	if l.b != nil {
		all := mat.DenseCopyOf(d).RawMatrix().Data
		l.db.SetRow(0, all[len(all)-l.out:])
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
	decay, scale, maxStep, klClip float64
	start, target                 [2]float64 // dampings of A and G
	warmup                        float64
	dampingAt                     func(step int) (float64, float64)
	balance                       bool
	eigen, ekfac                  bool // the second needs the first
	computeEvery                  int
	updateEvery                   func(step int) int
}

func every(n int) func(int) int { return func(int) int { return n } }

// usual returns the method of a zero Config, after a change.
func usual(change func(*method)) method {
	damping := [2]float64{0.03, 0.03}
	k := method{decay: 0.99, scale: 1, maxStep: math.Sqrt(0.001), start: damping, target: damping, warmup: 100, computeEvery: 1, updateEvery: every(1)}
	change(&k)
	return k
}

// averages is a layer's running averages.
type averages struct{ a, g, moments *mat.Dense }

// A solver preconditions one layer's gradient.
type solver func(gradient *mat.Dense) *mat.Dense

// train returns the trained network. With lag, solvers take effect a compute step late.
func (k method) train(specs []spec, lag bool) (network, []averages) {
	n, damping := newNetwork(specs, 1), k.start
	running := make([]averages, len(n))
	var inUse, latest []solver
	for step := range steps {
		n.passes(step, 0, batchSize)
		if step%k.computeEvery == 0 {
			for f := range damping {
				alpha := 2 * math.Log10(k.start[f]/k.target[f]) / k.warmup
				damping[f] = (1-alpha)*damping[f] + alpha*k.target[f]
			}
			if k.dampingAt != nil {
				damping[0], damping[1] = k.dampingAt(step)
			}
			inUse, latest = latest, nil
			for i, l := range n {
				if step%k.updateEvery(step) == 0 {
					k.refresh(&running[i], l)
				}
				latest = append(latest, k.solver(running[i], damping))
			}
			if !lag {
				inUse = latest
			}
		}
		k.precondition(n, inUse)
		n.update()
	}
	return n, running
}

func (k method) precondition(n network, solvers []solver) {
	var divergence float64
	for i, l := range n {
		d, f := l.gradient(0, batchSize), l.gradient(0, batchSize)
		if solvers != nil {
			f = solvers[i](d)
		}
		f.Scale(k.scale, f)
		l.setGradient(f)
		divergence += rate * rate * mat.Trace(product(f.T(), d))
	}
	for _, p := range n.parameters() {
		if k.klClip > 0 {
			p[1].Scale(min(1, math.Sqrt(k.klClip/math.Abs(divergence))), p[1])
		} else {
			p[1].Scale(min(1, k.maxStep/(rate*mat.Norm(p[1], 2))), p[1])
		}
	}
}

func product(factors ...mat.Matrix) *mat.Dense {
	result := &mat.Dense{}
	result.Product(factors...)
	return result
}

// blend returns the average that follows old, for the given multiple of m.
func (k method) blend(old *mat.Dense, scale float64, m *mat.Dense) *mat.Dense {
	m.Scale(scale, m)
	if old != nil {
		m.Apply(func(i, j int, v float64) float64 { return k.decay*old.At(i, j) + (1-k.decay)*v }, m)
	}
	return m
}

// sumOverSamples adds up a function of each sample's term of the gradient.
func (l *layer) sumOverSamples(f solver) *mat.Dense {
	sum := f(l.gradient(0, 1))
	for s := 1; s < batchSize; s++ {
		sum.Add(sum, f(l.gradient(s, s+1)))
	}
	return sum
}

func (k method) refresh(r *averages, l *layer) {
	if l.normalization {
		r.g = k.blend(r.g, batchSize, l.sumOverSamples(func(d *mat.Dense) *mat.Dense { return product(d.T(), d) }))
		return
	}
	r.a = k.blend(r.a, 1.0/batchSize, product(l.inputs().T(), l.inputs()))
	r.g = k.blend(r.g, batchSize/float64(l.positions), product(l.e.T(), l.e))
	if k.ekfac {
		qa, _ := eigenOf(r.a)
		qg, _ := eigenOf(r.g)
		r.moments = k.blend(r.moments, batchSize, l.sumOverSamples(func(d *mat.Dense) *mat.Dense {
			d = product(qa.T(), d, qg)
			d.MulElem(d, d)
			return d
		}))
	}
}

func (k method) solver(r averages, damping [2]float64) solver {
	if r.a == nil {
		g := dampedInverse(r.g, damping[1])
		return func(d *mat.Dense) *mat.Dense { return product(d, g) }
	}
	if k.balance {
		mean := func(m *mat.Dense) float64 { return m.Trace() / float64(m.RawMatrix().Rows) }
		pi := math.Sqrt(mean(r.a) / mean(r.g))
		damping = [2]float64{damping[0] * pi, damping[1] / pi}
	}
	if !k.eigen {
		a, g := dampedInverse(r.a, damping[0]), dampedInverse(r.g, damping[1])
		return func(d *mat.Dense) *mat.Dense { return product(a, d, g) }
	}
	qa, a := eigenOf(r.a)
	qg, g := eigenOf(r.g)
	return func(d *mat.Dense) *mat.Dense {
		d = product(qa.T(), d, qg)
		d.Apply(func(i, j int, v float64) float64 {
			if k.ekfac {
				return v / (r.moments.At(i, j) + damping[0]*damping[1])
			}
			return v / (max(a[i], 0)*max(g[j], 0) + damping[0]*damping[1])
		}, d)
		return product(qa, d, qg.T())
	}
}

func dampedInverse(m *mat.Dense, damping float64) *mat.Dense {
	damped, inverse := mat.DenseCopyOf(m), &mat.Dense{}
	for i := range m.RawMatrix().Rows {
		damped.Set(i, i, m.At(i, i)+damping)
	}
	if err := inverse.Inverse(damped); err != nil {
		panic(err)
	}
	return inverse
}

func eigenOf(m *mat.Dense) (vectors *mat.Dense, values []float64) {
	var e mat.EigenSym
	if !e.Factorize(mat.NewSymDense(m.RawMatrix().Rows, m.RawMatrix().Data), true) {
		panic("no eigendecomposition")
	}
	vectors = &mat.Dense{}
	e.VectorsTo(vectors)
	return vectors, e.Values(nil)
}
