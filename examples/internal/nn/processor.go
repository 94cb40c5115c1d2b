package nn

import (
	"context"

	"github.com/lbcomm/lbcomm/examples/internal/fashion"
	"github.com/lbcomm/lbcomm/matrix"
)

// Processor does a Net's elementwise arithmetic where its matrices live. The
// methods mean what the functions of the same names do, and get no views.
type Processor interface {
	// Stream says where that is: nil for the host.
	Stream() matrix.Stream

	// Brightness writes an image to the start of each row of x.
	Brightness(x *Matrix, images []byte) error
	Rectify(x *Matrix) error
	RectifyGrad(dx, x *Matrix) error
	// CrossEntropy leaves the gradient of the rows' mean loss, and adds to the score.
	CrossEntropy(logits *Matrix, labels []byte) error

	// Score waits for all work, and returns the score since its last call.
	Score(ctx context.Context) (Score, error)
}

// host is the Processor for host memory.
type host struct{ score Score }

func (*host) Stream() matrix.Stream { return nil }

func (*host) Brightness(x *Matrix, images []byte) error {
	data, stride := x.Raw()
	for i := range len(images) / fashion.Pixels {
		Brightnesses(data[i*stride:], images[i*fashion.Pixels:][:fashion.Pixels])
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

func (h *host) CrossEntropy(logits *Matrix, labels []byte) error {
	for i, label := range labels {
		row := flat(logits)[i*fashion.Classes:][:fashion.Classes]
		h.score = Total(h.score, CrossEntropy(row, int(label), 1/float32(len(labels))))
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
