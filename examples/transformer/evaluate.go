package main

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/examples/internal/ops"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/pipeline"
)

// temperature is below 1, which favours likely characters in a sample.
const temperature = 0.8

// evaluate returns the mean loss on the held-out text, cut into whole sequences.
func (s *session[F]) evaluate(ctx context.Context) (float64, error) {
	total := (len(s.corpus.HeldOut) - 1) / s.context
	b, err := s.newBatch(total, ceilDiv(ceilDiv(total, s.mesh.Comm("data").Size()), s.microSequences()))
	if err != nil {
		return 0, err
	}
	if err := b.load(ctx, s.corpus.HeldOut, func(i int) int { return i * s.context }); err != nil {
		return 0, err
	}
	if err := s.pipeline.Forward(ctx, b.rows, b.forward); err != nil {
		return 0, err
	}
	return s.meanLoss(ctx, b)
}

// meanLoss is that of b's last forward pass. The losses are zeros on all stages but the last.
func (s *session[F]) meanLoss(ctx context.Context, b *batch[F]) (float64, error) {
	losses, err := download(ctx, b.losses)
	if err != nil {
		return 0, err
	}
	sum, err := lbcomm.AllReduce(ctx, s.mesh.Comm("data", "stage"), floats.Sum(losses), engine.Sum)
	return sum / float64(b.total*s.context), err
}

// sample returns n characters with which the model continues the text.
func (s *session[F]) sample(ctx context.Context, n int) (string, error) {
	b, err := s.newBatch(1, 1)
	if err != nil {
		return "", err
	}
	text := slices.Concat(s.corpus.HeldOut[len(s.corpus.HeldOut)-s.context:], make([]int32, n))
	random := rand.New(rand.NewPCG(uint64(s.seed), 0))
	for i := range n {
		if err := b.load(ctx, text, func(int) int { return i }); err != nil {
			return "", err
		}
		logits, err := s.predict(ctx, b)
		if err != nil {
			return "", err
		}
		text[s.context+i] = draw(logits, random)
	}
	return s.corpus.Decode(text[s.context:]), nil
}

// predict gives all ranks the logits for the character that follows b's only sequence.
func (s *session[F]) predict(ctx context.Context, b *batch[F]) ([]float64, error) {
	logits := make([]float64, len(s.corpus.Vocabulary))
	err := s.pipeline.Forward(ctx, b.rows, func(ctx context.Context, mb pipeline.MicroBatch[F]) (err error) {
		if err := s.model.forward(ctx, mb, b.micro[0].inputs); err != nil || !s.model.last {
			return err
		}
		logits, err = download(ctx, s.model.logits(mb).Local().Slice(mb.Rows-1, mb.Rows, 0, len(logits)))
		return err
	})
	if err != nil {
		return nil, err
	}
	// The first replica has the sequence, and its last stage the result.
	return logits, engine.Broadcast(ctx, s.mesh.Comm("data", "stage"), logits, s.stages-1)
}

// draw picks a token by the softmax of the logits, as the largest after adding Gumbel noise.
func draw(logits []float64, random *rand.Rand) int32 {
	for i := range logits {
		logits[i] = logits[i]/temperature - math.Log(random.ExpFloat64())
	}
	return int32(floats.MaxIdx(logits))
}

// download returns m's elements, from the host or a device.
func download[F ops.Float](ctx context.Context, m *matrix.Dense[F]) ([]float64, error) {
	rows, cols := m.Dims()
	onHost, elements := matrix.NewDense[F](rows, cols, nil), make([]float64, rows*cols)
	if err := matrix.Copy(ctx, onHost, m); err != nil {
		return nil, err
	}
	return elements, matrix.Convert(matrix.NewDense(rows, cols, elements), onHost)
}
