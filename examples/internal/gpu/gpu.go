// Package gpu runs the examples' model on a GPU. The library multiplies and
// communicates device matrices; the kernels here do the rest.
package gpu

//go:generate go run github.com/lbcomm/lbcomm/internal/gpu/genptx kernels.cu

import (
	"context"
	_ "embed"
	"io"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/examples/internal/fashion"
	"github.com/lbcomm/lbcomm/examples/internal/kernel"
	"github.com/lbcomm/lbcomm/examples/internal/nn"
	"github.com/lbcomm/lbcomm/matrix"
)

//go:embed kernels.ptx
var ptx string

// Move takes net to the GPU of this rank of c, and returns that for closing. The ranks of
// a node take its GPUs in turn, and share them if there are too few.
func Move(ctx context.Context, net *nn.Net, c *engine.Comm) (io.Closer, error) {
	device, err := cuda.OpenFor(c)
	if err != nil {
		return nil, err
	}
	p, err := newProcessor(device)
	if err == nil {
		err = net.MoveTo(p)
	}
	if err == nil {
		err = warmUp(ctx, net)
	}
	if err != nil {
		device.Close()
		return nil, err
	}
	return device, nil
}

// warmUp passes blank images through net. The first products load cuBLAS and its kernels,
// which takes longer than hundreds of steps, and fails if the library is missing.
func warmUp(ctx context.Context, net *nn.Net) error {
	const samples = 32
	net.Forward(fashion.Set{Images: make([]byte, samples*fashion.Pixels), Labels: make([]byte, samples)})
	for range net.Backward() {
		continue
	}
	_, err := net.Score(ctx)
	return err
}

// processor is an nn.Processor that queues its work on one stream.
type processor struct {
	device  *cuda.Device
	kernels *kernel.Set
	room    cuda.Slice[byte]    // the loaded labels, then their images
	images  cuda.Slice[byte]    // all that are loaded
	labels  cuda.Slice[byte]    // of the batch
	totals  cuda.Slice[float64] // a loss and a count of hits for each thread of a block
	samples int                 // that are in totals
}

func newProcessor(device *cuda.Device) (*processor, error) {
	kernels, err := kernel.Load(device, ptx, "brightness", "rectify", "rectify_grad", "unfold", "fold", "cross_entropy")
	if err != nil {
		return nil, err
	}
	totals, err := cuda.Alloc[float64](device, 2*kernel.BlockSize)
	return &processor{device: device, kernels: kernels, totals: totals}, err
}

func (p *processor) Stream() matrix.Stream { return p.kernels.Stream }

func (p *processor) Load(s fashion.Set) (err error) {
	data := slices.Concat(s.Labels, s.Images)
	if p.room.Len() < len(data) {
		if err := p.room.Free(); err != nil {
			return err
		}
		if p.room, err = cuda.Alloc[byte](p.device, len(data)); err != nil {
			return err
		}
	}
	p.images = p.room.Slice(s.Len(), len(data))
	return cuda.Upload(p.room.Slice(0, len(data)), data, p.kernels.Stream)
}

func (p *processor) Select(x *nn.Matrix, first int) error {
	samples, _ := x.Dims()
	_, stride := x.Ptr()
	p.labels = p.room.Slice(first, first+samples)
	images := p.images.Slice(first*fashion.Pixels, (first+samples)*fashion.Pixels)
	return p.kernels.Launch("brightness", images.Len(), p.elements(x), integer(stride), images, integer(fashion.Pixels), integer(images.Len()))
}

func (p *processor) Rectify(x *nn.Matrix) error {
	return p.kernels.Launch("rectify", kernel.Size(x), p.elements(x), integer(kernel.Size(x)))
}

func (p *processor) RectifyGrad(dx, x *nn.Matrix) error {
	return p.kernels.Launch("rectify_grad", kernel.Size(x), p.elements(dx), p.elements(x), integer(kernel.Size(x)))
}

func (p *processor) Unfold(rows, images *nn.Matrix, patches *nn.Patches) error {
	return p.launchOnPatches("unfold", rows, images, patches)
}

func (p *processor) Fold(images, rows *nn.Matrix, patches *nn.Patches) error {
	return p.launchOnPatches("fold", images, rows, patches)
}

func (p *processor) launchOnPatches(name string, dst, src *nn.Matrix, g *nn.Patches) error {
	return p.kernels.Launch(name, kernel.Size(dst), p.elements(dst), p.elements(src), integer(kernel.Size(dst)),
		integer(g.Image.Side), integer(g.Image.Channels), integer(g.Window), integer(g.Stride), integer(g.Padding), integer(g.Side))
}

func (p *processor) CrossEntropy(logits *nn.Matrix) error {
	p.samples += p.labels.Len()
	return p.kernels.Launch("cross_entropy", kernel.BlockSize, p.elements(logits), integer(fashion.Classes), p.labels, integer(p.labels.Len()), p.totals)
}

func (p *processor) Score(ctx context.Context) (nn.Score, error) {
	if err := p.kernels.Stream.Sync(ctx); err != nil {
		return nn.Score{}, err
	}
	totals := make([]float64, p.totals.Len())
	if err := cuda.Download(totals, p.totals, p.kernels.Stream); err != nil {
		return nn.Score{}, err
	}
	score := nn.Score{Samples: p.samples}
	for i := range kernel.BlockSize {
		score.TotalLoss += totals[2*i]
		score.Correct += int(totals[2*i+1])
	}
	p.samples = 0
	clear(totals)
	return score, cuda.Upload(p.totals, totals, p.kernels.Stream)
}

func (p *processor) elements(m *nn.Matrix) cuda.Slice[float32] { return kernel.Elements(p.kernels, m) }

func integer(n int) cuda.Arg { return cuda.Scalar(int32(n)) }
