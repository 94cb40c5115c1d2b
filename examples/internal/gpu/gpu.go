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
	"github.com/lbcomm/lbcomm/examples/internal/nn"
	"github.com/lbcomm/lbcomm/matrix"
)

//go:embed kernels.ptx
var ptx string

const blockSize = 256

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
	stream  *cuda.Stream
	kernels map[string]*cuda.Kernel
	room    cuda.Slice[byte]    // the loaded labels, then their images
	images  cuda.Slice[byte]    // all that are loaded
	labels  cuda.Slice[byte]    // of the batch
	totals  cuda.Slice[float64] // a loss and a count of hits for each thread of a block
	samples int                 // that are in totals
}

func newProcessor(device *cuda.Device) (_ *processor, err error) {
	p := &processor{device: device, kernels: map[string]*cuda.Kernel{}}
	if p.stream, err = device.NewStream(); err != nil {
		return nil, err
	}
	module, err := device.LoadPTX(ptx)
	if err != nil {
		return nil, err
	}
	for _, name := range []string{"brightness", "rectify", "rectify_grad", "cross_entropy"} {
		if p.kernels[name], err = module.Kernel(name); err != nil {
			return nil, err
		}
	}
	p.totals, err = cuda.Alloc[float64](device, 2*blockSize)
	return p, err
}

func (p *processor) Stream() matrix.Stream { return p.stream }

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
	return cuda.Upload(p.room.Slice(0, len(data)), data, p.stream)
}

func (p *processor) Select(x *nn.Matrix, first int) error {
	samples, _ := x.Dims()
	_, stride := x.Ptr()
	p.labels = p.room.Slice(first, first+samples)
	images := p.images.Slice(first*fashion.Pixels, (first+samples)*fashion.Pixels)
	return p.launch("brightness", images.Len(), p.elements(x), integer(stride), images, integer(fashion.Pixels), integer(images.Len()))
}

func (p *processor) Rectify(x *nn.Matrix) error {
	return p.launch("rectify", size(x), p.elements(x), integer(size(x)))
}

func (p *processor) RectifyGrad(dx, x *nn.Matrix) error {
	return p.launch("rectify_grad", size(x), p.elements(dx), p.elements(x), integer(size(x)))
}

func (p *processor) CrossEntropy(logits *nn.Matrix) error {
	p.samples += p.labels.Len()
	return p.launch("cross_entropy", blockSize, p.elements(logits), integer(fashion.Classes), p.labels, integer(p.labels.Len()), p.totals)
}

func (p *processor) Score(ctx context.Context) (nn.Score, error) {
	if err := p.stream.Sync(ctx); err != nil {
		return nn.Score{}, err
	}
	totals := make([]float64, p.totals.Len())
	if err := cuda.Download(totals, p.totals, p.stream); err != nil {
		return nn.Score{}, err
	}
	score := nn.Score{Samples: p.samples}
	for i := range blockSize {
		score.TotalLoss += totals[2*i]
		score.Correct += int(totals[2*i+1])
	}
	p.samples = 0
	clear(totals)
	return score, cuda.Upload(p.totals, totals, p.stream)
}

func (p *processor) launch(name string, threads int, args ...cuda.Arg) error {
	blocks := (threads + blockSize - 1) / blockSize
	return p.kernels[name].Launch(p.stream, cuda.Geometry{Grid: cuda.Dim{X: blocks}, Block: cuda.Dim{X: blockSize}}, args...)
}

func (p *processor) elements(m *nn.Matrix) cuda.Slice[float32] {
	ptr, _ := m.Ptr()
	return cuda.Wrap[float32](p.device, ptr, size(m))
}

func size(m *nn.Matrix) int {
	rows, cols := m.Dims()
	return rows * cols
}

func integer(n int) cuda.Arg { return cuda.Scalar(int32(n)) }
