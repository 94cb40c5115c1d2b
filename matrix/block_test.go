package matrix_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
)

func TestBlockOfAnAxis(t *testing.T) {
	const constant = matrix.MC // as programs declare it
	assert.Equal(t, constant, matrix.MC.Block(1))
	assert.Equal(t, matrix.VR.Block(6), matrix.VR.Block(2).Block(3))
	assert.Equal(t, matrix.VR.Block(math.MaxInt), matrix.VR.Block(math.MaxInt).Block(math.MaxInt))
	assert.Equal(t, layout(matrix.Star, matrix.Circ), layout(matrix.Star.Block(4), matrix.Circ.Block(4)))
	assert.Equal(t, "[MC.Block(64),MR]", layout(matrix.MC.Block(64), matrix.MR).String())
}

func TestABlockGoesWhereItsNumberWent(t *testing.T) {
	const height, width = 23, 17
	site{testkit.Context(t), onHost}.run(t, 7, func(r *rank) {
		g := r.gridOf(2, 6, 0, 1, 2, 3, 5)
		for _, l := range allLayouts {
			cyclic := dealt(r, g, height, width, l, distinct(0))
			for _, block := range [][2]int{{2, 3}, {5, 1}, {height, math.MaxInt}} {
				d := dealt(r, g, height, width, layout(l.Rows.Block(block[0]), l.Cols.Block(block[1])), distinct(0))
				expected := func(n, block int, local func(int) (int, bool)) (indices []int) {
					for i := range n {
						if _, ok := local(i / block); ok {
							indices = append(indices, i)
						}
					}
					return indices
				}
				rows, cols := held(t, d)
				assert.Equal(t, expected(height, block[0], cyclic.LocalRow), rows, d.Layout())
				assert.Equal(t, expected(width, block[1], cyclic.LocalCol), cols, d.Layout())
				assert.Same(t, cyclic.RedundantComm(), d.RedundantComm())
			}
		}
	})
}

func TestBadBlocks(t *testing.T) {
	site{testkit.Context(t), onHost}.run(t, 2, func(r *rank) {
		g := r.gridOf(2)
		for text, l := range map[string]matrix.Layout{
			"[MC.Block(0),*]; a block has": layout(matrix.MC.Block(0), matrix.Star),
			"[*,*.Block(-3)]; a block has": layout(matrix.Star, matrix.Star.Block(-3).Block(-1)),
			"a block has":                  layout(matrix.Circ.Block(math.MinInt).Block(2), matrix.Circ),
			"[MC.Block(2),VC]; pair":       layout(matrix.MC.Block(2), matrix.VC),
		} {
			_, err := matrix.NewDist[int](g, 2, 2, l)
			r.fails(t, err, engine.ErrInvalid, text)
		}
		pairs, triples := dealt(r, g, 12, 2, layout(matrix.MC.Block(2), matrix.Star), distinct(0)), dealt(r, g, 12, 2, layout(matrix.MC.Block(3), matrix.Star), distinct(0))
		r.fails(t, matrix.AddScaled(pairs, pairs, 1, triples), engine.ErrInvalid, "dealt differently")
		src := []*matrix.Dist[float32]{pairs, triples}[r.Rank()]
		r.fails(t, matrix.Redistribute(r.ctx, dealt(r, g, 12, 2, columns, distinct(0)), src), engine.ErrMismatch, "MC.Block(3)")
	})
}

func TestEmptyMatricesOfAnyLength(t *testing.T) {
	site{testkit.Context(t), onHost}.run(t, 4, func(r *rank) {
		g := r.gridOf(2)
		a := must(matrix.NewDist[float32](g, math.MaxInt, 0, layout(matrix.VC.Block(math.MaxInt/2), matrix.Star)))
		b := must(matrix.NewDist[float32](g, math.MaxInt, 0, layout(matrix.MC.Block(3), matrix.Star)))
		check(matrix.Redistribute(r.ctx, a, b))
		check(matrix.Contract(r.ctx, a, b))
		assert.Zero(t, must(matrix.Norm(r.ctx, a, b)))
	})
}

// These are the calls of a layer whose weights are dealt as in Megatron.
func TestTensorParallelLayerMovesOnlyItsSumsAndAllocatesNothing(t *testing.T) {
	testkit.SkipUnlessPoolsKeep(t)
	const tokens, width, hidden = 6, 8, 24
	site{testkit.Context(t), onHost}.run(t, 2, func(r *rank) {
		family := (*comm.Comm)(r.Comm).NewFamily()
		g, heads, f := r.gridOf(2), matrix.MC.Block(4), small[float32](1)
		x, y := dealt(r, g, tokens, width, matrix.Layout{}, f), dealt(r, g, tokens, width, matrix.Layout{}, f)
		w, h := dealt(r, g, hidden, width, layout(heads, matrix.Star), f), dealt(r, g, tokens, hidden, layout(matrix.Star, heads), f)
		bias, peak := matrix.NewDense[float32](1, hidden/2, nil), matrix.NewDense[float32](tokens, 1, nil)
		layer := func() {
			check(matrix.Gemm(r.ctx, blas.NoTrans, blas.Trans, 1, x, w, 0, h))
			check(matrix.Gemm(r.ctx, blas.Trans, blas.NoTrans, 1, h, x, 0, w))
			check(matrix.ReduceCols(r.ctx, bias, h, engine.Sum))
			check(matrix.ReduceRows(r.ctx, peak, h, engine.Max))
			check(matrix.Contract(r.ctx, y, x))
		}
		family.ResetStats()
		layer()
		assert.EqualValues(t, 4*(tokens*width+tokens), family.Stats().BytesSent)
		assert.Empty(t, testkit.Allocators(20, layer))
	})
}
