package ops

import (
	"math"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/examples/internal/simd"
	"github.com/lbcomm/lbcomm/matrix"
)

type host[F Float] struct {
	loops  *simd.Loops[F]
	dProbs []F // of one head on one sequence
}

// OnHost returns a Processor for host memory.
func OnHost[F Float]() Processor[F] { return &host[F]{loops: simd.For[F]()} }

func (*host[F]) Stream() matrix.Stream { return nil }

func dims[T engine.Number](m matrix.Matrix[T]) (rows, cols int) { return m.Local().Dims() }

func flat[T engine.Number](m matrix.Matrix[T]) []T {
	data, _ := m.Local().Raw()
	return data
}

// table is a host matrix without padding.
type table[F Float] struct {
	data       []F
	rows, cols int
}

func tableOf[F Float](m matrix.Matrix[F]) table[F] {
	rows, cols := dims(m)
	return table[F]{flat(m), rows, cols}
}

func (t table[F]) row(i int) []F { return t.data[i*t.cols:][:t.cols] }

func (*host[F]) Embed(y, table, positions matrix.Matrix[F], tokens Tokens) error {
	ys, byToken, byPosition := tableOf(y), tableOf(table), tableOf(positions)
	_, context := tokens.Dims()
	for i, token := range flat(tokens) {
		out, a, b := ys.row(i), byToken.row(int(token)), byPosition.row(i%context)
		for j := range out {
			out[j] = a[j] + b[j]
		}
	}
	return nil
}

func (*host[F]) EmbedGrad(dTable, dPositions, dy matrix.Matrix[F], tokens Tokens) error {
	dys, byToken, byPosition := tableOf(dy), tableOf(dTable), tableOf(dPositions)
	_, context := tokens.Dims()
	for i, token := range flat(tokens) {
		a, b := byToken.row(int(token)), byPosition.row(i%context)
		for j, v := range dys.row(i) {
			a[j] += v
			b[j] += v
		}
	}
	return nil
}

func (p *host[F]) LayerNorm(y, stats, x, weight, bias matrix.Matrix[F]) error {
	ys, kept, xs, w, b := tableOf(y), flat(stats), tableOf(x), flat(weight), flat(bias)
	for i := range xs.rows {
		mean := p.loops.Sum(xs.row(i)) / F(xs.cols)
		variance := p.loops.SumSquares(xs.row(i), mean) / F(xs.cols)
		scale := F(1 / math.Sqrt(float64(variance+epsilon)))
		p.loops.Normalize(ys.row(i), xs.row(i), w, b, mean, scale)
		kept[2*i], kept[2*i+1] = mean, scale
	}
	return nil
}

func (p *host[F]) LayerNormGrad(dx, dWeight, dBias, stats, x, weight, dy matrix.Matrix[F]) error {
	dxs, dw, db, kept, xs, w, dys := tableOf(dx), flat(dWeight), flat(dBias), flat(stats), tableOf(x), flat(weight), tableOf(dy)
	for i := range xs.rows {
		mean, scale := kept[2*i], kept[2*i+1]
		sum, dot := p.loops.NormalizeSums(dw, db, xs.row(i), w, dys.row(i), mean, scale)
		p.loops.NormalizeGrad(dxs.row(i), xs.row(i), w, dys.row(i), mean, scale, sum/F(xs.cols), dot/F(xs.cols))
	}
	return nil
}

// GELU goes row by row, like all the others, because the collector cannot interrupt assembly.
func (p *host[F]) GELU(y, x matrix.Matrix[F]) error {
	ys, xs := tableOf(y), tableOf(x)
	for i := range xs.rows {
		p.loops.GELU(ys.row(i), xs.row(i))
	}
	return nil
}

func (p *host[F]) GELUGrad(dx, x, dy matrix.Matrix[F]) error {
	dxs, xs, dys := tableOf(dx), tableOf(x), tableOf(dy)
	for i := range xs.rows {
		p.loops.GELUGrad(dxs.row(i), xs.row(i), dys.row(i))
	}
	return nil
}

func (p *host[F]) CrossEntropy(losses, logits matrix.Matrix[F], targets Tokens, weight F) error {
	out, all := flat(losses), tableOf(logits)
	for i, target := range flat(targets) {
		row := all.row(i)
		right := row[target]
		top, sum := p.softmax(row, weight)
		row[target] -= weight
		out[i] = top - right + F(math.Log(float64(sum)))
	}
	return nil
}

// softmax replaces x by weight times its softmax. It returns x's maximum, and the sum of exp(x − top).
func (p *host[F]) softmax(x []F, weight F) (top, sum F) {
	top = p.loops.Max(x)
	sum = p.loops.Exp(x, top)
	p.loops.Scale(x, weight/sum)
	return top, sum
}
