// Package ops has what a transformer computes besides products with its weights, forward and
// backward, on the host or a GPU. Everything is local to a rank, and gives the same bits on a rerun.
package ops

import (
	"github.com/lbcomm/lbcomm/examples/internal/simd"
	"github.com/lbcomm/lbcomm/matrix"
)

// Float is an element type.
type Float = simd.Float

// Tokens has a sequence of indices into the vocabulary in each row.
type Tokens = *matrix.Dense[int32]

// Heads is the shape of attention.
type Heads struct {
	Size    int // of a query, a key or a value
	Context int // the length of a sequence
}

// epsilon is added to the variance in layer normalization.
const epsilon = 1e-5

// Processor works on the local parts of matrices, which may be empty but have no padding.
// Activations have a row for each token, sequence after sequence. Results come first, and dx is
// the gradient of x (∂loss/∂x). Gradients of activations are overwritten, and those of parameters added to.
type Processor[F Float] interface {
	// Stream says where the matrices live: nil for the host.
	Stream() matrix.Stream

	// Embed sets each row of y to a token's row of table, plus its position's row of positions.
	Embed(y, table, positions matrix.Matrix[F], tokens Tokens) error
	EmbedGrad(dTable, dPositions, dy matrix.Matrix[F], tokens Tokens) error

	// LayerNorm normalizes each row, and keeps its mean and 1/deviation in the two columns of stats.
	// In its gradient and GELU's, dx may be dy.
	LayerNorm(y, stats, x, weight, bias matrix.Matrix[F]) error
	LayerNormGrad(dx, dWeight, dBias, stats, x, weight, dy matrix.Matrix[F]) error

	// GELU is in its tanh form.
	GELU(y, x matrix.Matrix[F]) error
	GELUGrad(dx, x, dy matrix.Matrix[F]) error

	// Attention is causal. For each head, a row of qkv has a query, a key and a value, and
	// one of probs gets the probabilities with which it attends to the positions of its sequence.
	Attention(y, probs, qkv matrix.Matrix[F], h Heads) error
	// AttentionGrad overwrites probs too.
	AttentionGrad(dqkv, probs, qkv, dy matrix.Matrix[F], h Heads) error

	// CrossEntropy sets losses, which is shaped like targets, and replaces the logits by
	// weight times the gradient of the losses' sum.
	CrossEntropy(losses, logits matrix.Matrix[F], targets Tokens, weight F) error
}
