package nn

import (
	"context"

	"github.com/lbcomm/lbcomm/examples/internal/fashion"
	"github.com/lbcomm/lbcomm/matrix"
)

// Processor does a Net's elementwise arithmetic where its matrices live. Methods
// that are named like a function of this package do the same. None gets a view with padding.
type Processor interface {
	// Stream says where that is: nil for the host.
	Stream() matrix.Stream

	// Load takes the images from which the next batches come.
	Load(s fashion.Set) error
	// Select makes the loaded images from first on the batch. It writes one image's
	// brightnesses to the start of each row of x.
	Select(x *Matrix, first int) error
	Rectify(x *Matrix) error
	RectifyGrad(dx, x *Matrix) error
	// Unfold copies the images, one in each row, to their patches. It leaves the padding and the ones as they are.
	Unfold(rows, images *Matrix, p *Patches) error
	// Fold carries errors back through Unfold: a pixel gets the sum over the patches that it is in.
	Fold(images, rows *Matrix, p *Patches) error
	// CrossEntropy leaves the gradient of the rows' mean loss, and adds to the score.
	CrossEntropy(logits *Matrix) error

	// Score waits for all work, and returns the score since its last call.
	Score(ctx context.Context) (Score, error)
}

// host is the Processor for host memory.
type host struct {
	loaded, batch fashion.Set
	score         Score
}

func (*host) Stream() matrix.Stream { return nil }

func (h *host) Load(s fashion.Set) error {
	h.loaded = s
	return nil
}

func (h *host) Select(x *Matrix, first int) error {
	samples, _ := x.Dims()
	h.batch = h.loaded.Slice(first, first+samples)
	data, stride := x.Raw()
	for i := range samples {
		setBrightnesses(data[i*stride:], h.batch.Images[i*fashion.Pixels:][:fashion.Pixels])
	}
	return nil
}

func (*host) Rectify(x *Matrix) error {
	Rectify(flat(x))
	return nil
}

func (*host) RectifyGrad(dx, x *Matrix) error {
	RectifyGrad(flat(dx), flat(x))
	return nil
}

func (h *host) CrossEntropy(logits *Matrix) error {
	for i, label := range h.batch.Labels {
		row := flat(logits)[i*fashion.Classes:][:fashion.Classes]
		h.score = Total(h.score, CrossEntropy(row, int(label), 1/float32(h.batch.Len())))
	}
	return nil
}

func (h *host) Score(context.Context) (score Score, _ error) {
	score, h.score = h.score, Score{}
	return score, nil
}

func flat(m *Matrix) []float32 {
	data, _ := m.Raw()
	return data
}
