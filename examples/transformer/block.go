package main

import (
	"cmp"
	"context"

	"github.com/lbcomm/lbcomm/examples/internal/ops"
	"github.com/lbcomm/lbcomm/matrix"
)

// axes are all that tensor parallelism changes in the model. As in Megatron-LM, the ranks divide
// the attention heads and the hidden features, and each has the whole residual stream. So a
// block communicates twice in either direction.
type axes struct{ width, qkv, probs, mixed, hidden axis }

func newAxes(s size) axes {
	byHead := func(perHead int) axis { return split(s.heads*perHead, perHead) }
	return axes{
		width: whole(s.width),
		qkv:   byHead(3 * s.headSize()), probs: byHead(s.context), mixed: byHead(s.headSize()),
		hidden: split(4*s.width, 1),
	}
}

// block is a layer of GPT-2. Its parameters have the names that they have in PyTorch.
type block[F ops.Float] struct {
	ops                  ops.Processor[F]
	heads                ops.Heads
	ln1, ln2             layerNorm[F]
	qkv, proj, fc, fcOut linear[F]
}

func newBlock[F ops.Float](b *builder[F], name string, s size) block[F] {
	ax := newAxes(s)
	return block[F]{
		ops:   b.ops,
		heads: ops.Heads{Size: s.headSize(), Context: s.context},
		ln1:   newLayerNorm(b, name+".ln_1", ax.width),
		qkv:   newLinear(b, name+".attn.qkv", ax.width, ax.qkv),
		proj:  newLinear(b, name+".attn.proj", ax.mixed, ax.width),
		ln2:   newLayerNorm(b, name+".ln_2", ax.width),
		fc:    newLinear(b, name+".mlp.fc", ax.width, ax.hidden),
		fcOut: newLinear(b, name+".mlp.proj", ax.hidden, ax.width),
	}
}

// activations are a block's input, and what it computes from that.
type activations[F ops.Float] struct {
	x, qkv, probs, mixed, attended, hidden, activated, y *matrix.Dist[F]
	normed1, normed2                                     normed[F]
}

func newActivations[F ops.Float](w *workspace[F], ax axes, x *matrix.Dist[F]) activations[F] {
	return activations[F]{
		x: x, normed1: newNormed(w, ax.width), qkv: w.add(ax.qkv), probs: w.add(ax.probs), mixed: w.add(ax.mixed),
		attended: w.add(ax.width), normed2: newNormed(w, ax.width), hidden: w.add(ax.hidden), activated: w.add(ax.hidden),
		y: w.add(ax.width),
	}
}

// gradients are those of the residual stream and of the activations. All blocks share them.
type gradients[F ops.Float] struct{ residual, normed, qkv, mixed, hidden *matrix.Dist[F] }

func newGradients[F ops.Float](w *workspace[F], ax axes) gradients[F] {
	return gradients[F]{w.add(ax.width), w.add(ax.width), w.add(ax.qkv), w.add(ax.mixed), w.add(ax.hidden)}
}

// forward runs every line, since cmp.Or gets its arguments evaluated, and returns the first error.
func (b *block[F]) forward(ctx context.Context, a *activations[F]) error {
	return cmp.Or(
		b.ln1.forward(a.normed1, a.x),
		b.qkv.forward(ctx, a.qkv, a.normed1.y),
		b.ops.Attention(a.mixed, a.probs, a.qkv, b.heads),
		b.proj.forward(ctx, a.attended, a.mixed),
		add(a.attended, a.x),

		b.ln2.forward(a.normed2, a.attended),
		b.fc.forward(ctx, a.hidden, a.normed2.y),
		b.ops.GELU(a.activated, a.hidden),
		b.fcOut.forward(ctx, a.y, a.activated),
		add(a.y, a.attended))
}

// backward turns d.residual from the gradient of a.y into that of a.x.
func (b *block[F]) backward(ctx context.Context, d *gradients[F], a *activations[F]) error {
	return cmp.Or(
		b.fcOut.backward(ctx, d.hidden, a.activated, d.residual),
		b.ops.GELUGrad(d.hidden, a.hidden, d.hidden),
		b.fc.backward(ctx, d.normed, a.normed2.y, d.hidden),
		b.ln2.backward(d.normed, a.normed2, a.attended),
		add(d.residual, d.normed),

		b.proj.backward(ctx, d.mixed, a.mixed, d.residual),
		b.ops.AttentionGrad(d.qkv, a.probs, a.qkv, d.mixed, b.heads),
		b.qkv.backward(ctx, d.normed, a.normed1.y, d.qkv),
		b.ln1.backward(d.normed, a.normed1, a.x),
		add(d.residual, d.normed))
}
