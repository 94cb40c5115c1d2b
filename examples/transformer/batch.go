package main

import (
	"cmp"
	"context"

	"github.com/lbcomm/lbcomm/examples/internal/ops"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/pipeline"
)

// A batch is one replica's share of some sequences, in micro-batches. Its matrices have
// a row for each sequence.
type batch[F ops.Float] struct {
	total      int   // sequences, of all replicas
	first, end int   // the range of this one's
	rows       []int // tokens in each micro-batch

	staged *matrix.Dense[int32] // the inputs and then the targets, on the host
	tokens ops.Tokens           // the same, where the model is
	losses *matrix.Dense[F]
	micro  []microBatch[F]

	// forward computes the losses, and backward the gradient of their mean.
	forward, backward pipeline.Pass[F]
}

// microBatch is views of a batch's matrices.
type microBatch[F ops.Float] struct {
	inputs, targets ops.Tokens
	losses          *matrix.Dense[F]
}

func (s *session[F]) newBatch(total, microBatches int) (*batch[F], error) {
	data, m := s.mesh.Comm("data"), s.model
	b := &batch[F]{total: total}
	b.first, b.end = share(total, data.Rank(), data.Size())
	n := b.sequences()

	var errs [4]error
	b.rows, errs[0] = pipeline.Split(n, s.context, microBatches)
	b.staged, errs[1] = matrix.NewDenseOn[int32](nil, 2*n, s.context)
	b.tokens, errs[2] = matrix.NewDenseOn[int32](m.ops.Stream(), 2*n, s.context)
	b.losses, errs[3] = matrix.NewDenseOn[F](m.ops.Stream(), n, s.context)
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, err
	}
	i := 0
	for _, rows := range b.rows {
		k := i + rows/s.context
		b.micro = append(b.micro, microBatch[F]{
			b.tokens.Slice(i, k, 0, s.context), b.tokens.Slice(n+i, n+k, 0, s.context), b.losses.Slice(i, k, 0, s.context),
		})
		i = k
	}

	b.forward = func(ctx context.Context, mb pipeline.MicroBatch[F]) error {
		part := b.micro[mb.Index]
		if err := m.forward(ctx, mb, part.inputs); err != nil || !m.last {
			return err
		}
		return m.ops.CrossEntropy(part.losses, m.logits(mb), part.targets, 1/F(n*s.context))
	}
	b.backward = func(ctx context.Context, mb pipeline.MicroBatch[F]) error {
		return m.backward(ctx, mb, b.micro[mb.Index].inputs)
	}
	return b, nil
}

func (b *batch[F]) sequences() int { return b.end - b.first }

// load takes the sequences from text. start says where the ith of all replicas' sequences begins.
func (b *batch[F]) load(ctx context.Context, text []int32, start func(i int) int) error {
	staged, length := b.staged.Raw()
	inputs, targets := staged[:len(staged)/2], staged[len(staged)/2:]
	for i := range b.sequences() {
		sequence := text[start(b.first+i):]
		copy(inputs[i*length:], sequence[:length])
		copy(targets[i*length:], sequence[1:length+1])
	}
	return matrix.Copy(ctx, b.tokens, b.staged)
}
