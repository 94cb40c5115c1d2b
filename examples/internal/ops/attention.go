package ops

import (
	"math"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/matrix"
)

// scale multiplies the products of queries and keys.
func (h Heads) scale() float64 { return 1 / math.Sqrt(float64(h.Size)) }

// view is the part of a matrix that belongs to one head on one sequence.
type view[F Float] struct {
	data               []F
	rows, cols, stride int
}

func (v view[F]) row(i int) []F { return v.data[i*v.stride:][:v.cols] }

// slice returns rows i to k−1 and columns j to l−1.
func (v view[F]) slice(i, k, j, l int) view[F] {
	return view[F]{v.data[i*v.stride+j:], k - i, l - j, v.stride}
}

// view returns the rows of the sequence that starts at first, and the nth run of so many columns.
func (t table[F]) view(h Heads, first, n, cols int) view[F] {
	return view[F]{t.data[first*t.cols+n*cols:], h.Context, cols, t.cols}
}

func (t table[F]) qkv(h Heads, first, head int) (q, k, v view[F]) {
	return t.view(h, first, 3*head, h.Size), t.view(h, first, 3*head+1, h.Size), t.view(h, first, 3*head+2, h.Size)
}

func (p *host[F]) Attention(y, probs, qkv matrix.Matrix[F], h Heads) error {
	ys, all, in := tableOf(y), tableOf(probs), tableOf(qkv)
	for first := 0; first < ys.rows; first += h.Context {
		for head := range ys.cols / h.Size {
			q, k, v := in.qkv(h, first, head)
			prob := all.view(h, first, head, h.Context)
			intoTriangle(prob, h.scale(), q, k)
			for i := range h.Context {
				p.softmax(prob.row(i)[:i+1], 1)
				clear(prob.row(i)[i+1:])
			}
			fromTriangle(ys.view(h, first, head, h.Size), 1, blas.NoTrans, prob, v)
		}
	}
	return nil
}

func (p *host[F]) AttentionGrad(dqkv, probs, qkv, dy matrix.Matrix[F], h Heads) error {
	if len(p.dProbs) < h.Context*h.Context {
		p.dProbs = make([]F, h.Context*h.Context)
	}
	dProb := view[F]{p.dProbs, h.Context, h.Context, h.Context}
	out, all, in, dys := tableOf(dqkv), tableOf(probs), tableOf(qkv), tableOf(dy)
	for first := 0; first < dys.rows; first += h.Context {
		for head := range dys.cols / h.Size {
			q, k, v := in.qkv(h, first, head)
			dq, dk, dv := out.qkv(h, first, head)
			prob, dMixed := all.view(h, first, head, h.Context), dys.view(h, first, head, h.Size)
			fromTriangle(dv, 1, blas.Trans, prob, dMixed)
			intoTriangle(dProb, 1, dMixed, v)
			for i := range h.Context { // prob becomes the gradient of the scores
				seen, dSeen := prob.row(i)[:i+1], dProb.row(i)[:i+1]
				p.loops.SoftmaxGrad(seen, dSeen, p.loops.Dot(seen, dSeen))
			}
			fromTriangle(dq, h.scale(), blas.NoTrans, prob, k)
			fromTriangle(dk, h.scale(), blas.Trans, prob, q)
		}
	}
	return nil
}

// Products with a triangle go in bands of this width, which skips most of the other half.
const band = 48

// intoTriangle sets c's lower triangle to that of alpha·a·bᵀ, and leaves the rest undefined.
func intoTriangle[F Float](c view[F], alpha float64, a, b view[F]) {
	for i, n := 0, c.rows; i < n; i += band {
		k := min(i+band, n)
		multiply(c.slice(i, n, i, k), alpha, blas.NoTrans, a.slice(i, n, 0, a.cols), blas.Trans, b.slice(i, k, 0, b.cols))
	}
}

// fromTriangle sets c to alpha·op(a)·b, where a has zeros above its diagonal.
func fromTriangle[F Float](c view[F], alpha float64, tA blas.Transpose, a, b view[F]) {
	for i, n := 0, c.rows; i < n; i += band {
		k := min(i+band, n)
		left, right := a.slice(i, k, 0, k), b.slice(0, k, 0, b.cols)
		if tA == blas.Trans {
			left, right = a.slice(i, n, i, k), b.slice(i, n, 0, b.cols)
		}
		multiply(c.slice(i, k, 0, c.cols), alpha, tA, left, blas.NoTrans, right)
	}
}

// multiply sets c to alpha·op(a)·op(b). BLAS takes slices, so no view has to be allocated.
func multiply[F Float](c view[F], alpha float64, tA blas.Transpose, a view[F], tB blas.Transpose, b view[F]) {
	depth := a.cols
	if tA == blas.Trans {
		depth = a.rows
	}
	switch out := any(c.data).(type) {
	case []float32:
		matrix.BLAS{}.Sgemm(tA, tB, c.rows, c.cols, depth, float32(alpha),
			any(a.data).([]float32), a.stride, any(b.data).([]float32), b.stride, 0, out, c.stride)
	case []float64:
		matrix.BLAS{}.Dgemm(tA, tB, c.rows, c.cols, depth, alpha,
			any(a.data).([]float64), a.stride, any(b.data).([]float64), b.stride, 0, out, c.stride)
	}
}
