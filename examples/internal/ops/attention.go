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
			multiply(prob, h.scale(), blas.NoTrans, q, blas.Trans, k)
			for i := range h.Context {
				p.softmax(prob.row(i)[:i+1], 1)
				clear(prob.row(i)[i+1:])
			}
			multiply(ys.view(h, first, head, h.Size), 1, blas.NoTrans, prob, blas.NoTrans, v)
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
			multiply(dv, 1, blas.Trans, prob, blas.NoTrans, dMixed)
			multiply(dProb, 1, blas.NoTrans, dMixed, blas.Trans, v)
			for i := range h.Context { // prob becomes the gradient by the scores
				seen, dSeen := prob.row(i)[:i+1], dProb.row(i)[:i+1]
				p.loops.SoftmaxGrad(seen, dSeen, p.loops.Dot(seen, dSeen))
			}
			multiply(dq, h.scale(), blas.NoTrans, prob, blas.NoTrans, k)
			multiply(dk, h.scale(), blas.Trans, prob, blas.NoTrans, q)
		}
	}
	return nil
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
