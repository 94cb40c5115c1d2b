package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/lbcomm/lbcomm/examples/internal/ops"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/optim"
	"github.com/lbcomm/lbcomm/trainer/pipeline"
)

// A stage says which part of the model a rank has, and how much memory its activations need.
type stage struct {
	index, count int
	slots, rows  int // so many micro-batches are under way at once, of so many tokens at most
}

// model is one pipeline stage of a GPT.
type model[F ops.Float] struct {
	ops         ops.Processor[F]
	first, last bool
	params      []optim.Param[F]

	wte, wpe parameter[F] // on the first stage
	blocks   []block[F]
	lnF      layerNorm[F] // on the last
	head     projection[F]

	slots     []slot[F]
	gradients gradients[F]
	scratch   workspace[F] // holds the gradients
}

// A slot keeps one micro-batch's activations from its forward to its backward pass.
type slot[F ops.Float] struct {
	workspace[F]
	x, y   *matrix.Dist[F] // before and after the blocks
	blocks []activations[F]
	normed normed[F]
	logits *matrix.Dist[F]
}

func newModel[F ops.Float](b *builder[F], s size, vocabulary int, at stage) (*model[F], error) {
	ax, tokens := newAxes(s), whole(vocabulary)
	m := &model[F]{ops: b.ops, first: at.index == 0, last: at.index == at.count-1}
	if m.first {
		m.wte, m.wpe = b.weights("wte.weight", tokens, ax.width), b.weights("wpe.weight", whole(s.context), ax.width)
	}
	for layer, end := share(s.layers, at.index, at.count); layer < end; layer++ {
		m.blocks = append(m.blocks, newBlock(b, fmt.Sprint("h.", layer), s))
	}
	if m.last {
		m.lnF, m.head = newLayerNorm(b, "ln_f", ax.width), newProjection(b, "head", ax.width, tokens)
	}
	m.params = b.params

	m.scratch = workspace[F]{builder: b, capacity: at.rows}
	m.gradients = newGradients(&m.scratch, ax)
	for range at.slots {
		a := slot[F]{workspace: workspace[F]{builder: b, capacity: at.rows}}
		a.x = a.add(ax.width)
		a.y = a.x
		for i := range m.blocks {
			a.blocks = append(a.blocks, newActivations(&a.workspace, ax, a.y))
			a.y = a.blocks[i].y
		}
		if m.last {
			a.normed, a.logits = newNormed(&a.workspace, ax.width), a.add(tokens)
		}
		m.slots = append(m.slots, a)
	}
	return m, b.err
}

// share returns the range of n things that one of so many parts gets. The first part is a largest one.
func share(n, part, parts int) (first, end int) {
	return (n*part + parts - 1) / parts, (n*(part+1) + parts - 1) / parts
}

// forward leaves the last stage's result in logits.
func (m *model[F]) forward(ctx context.Context, b pipeline.MicroBatch[F], tokens ops.Tokens) (err error) {
	a := &m.slots[b.Slot]
	a.resize(b.Rows)
	if m.first {
		err = m.ops.Embed(a.x, m.wte.value, m.wpe.value, tokens)
	} else {
		err = matrix.Copy(ctx, a.x, b.Input)
	}
	for i := range m.blocks {
		err = cmp.Or(err, m.blocks[i].forward(ctx, &a.blocks[i]))
	}
	if m.last {
		return cmp.Or(err, m.lnF.forward(a.normed, a.y), m.head.forward(ctx, a.logits, a.normed.y))
	}
	return cmp.Or(err, matrix.Copy(ctx, b.Output, a.y))
}

func (m *model[F]) logits(b pipeline.MicroBatch[F]) *matrix.Dist[F] { return m.slots[b.Slot].logits }

// backward starts, on the last stage, from the gradient that has replaced the logits.
func (m *model[F]) backward(ctx context.Context, b pipeline.MicroBatch[F], tokens ops.Tokens) (err error) {
	a, d := &m.slots[b.Slot], &m.gradients
	m.scratch.resize(b.Rows)
	if m.last {
		err = cmp.Or(m.head.backward(ctx, d.residual, a.normed.y, a.logits), m.lnF.backward(d.residual, a.normed, a.y))
	} else {
		err = matrix.Copy(ctx, d.residual, b.OutputGrad)
	}
	for i := len(m.blocks) - 1; i >= 0; i-- {
		err = cmp.Or(err, m.blocks[i].backward(ctx, d, &a.blocks[i]))
	}
	if m.first {
		return cmp.Or(err, m.ops.EmbedGrad(m.wte.grad, m.wpe.grad, d.residual, tokens))
	}
	return cmp.Or(err, matrix.Copy(ctx, b.InputGrad, d.residual))
}

// zeroGradients is quick, but leaves a NaN for any element that is not finite.
func (m *model[F]) zeroGradients() (err error) {
	for _, p := range m.params {
		err = cmp.Or(err, matrix.Scale(p.Grad, 0, p.Grad))
	}
	return err
}

// discardGradients zeroes them whatever they hold.
func (m *model[F]) discardGradients() (err error) {
	for _, p := range m.params {
		err = cmp.Or(err, p.Grad.(*matrix.Dist[F]).Fill(func(int, int) F { return 0 }))
	}
	return err
}
