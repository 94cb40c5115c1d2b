// Package gpu runs the examples' model on a GPU. The library multiplies and
// communicates device matrices; the kernels here do the rest.
package gpu

//go:generate go run github.com/lbcomm/lbcomm/internal/gpu/genptx kernels.cu

import (
	"context"
	_ "embed"
	"io"

	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/examples/internal/fashion"
	"github.com/lbcomm/lbcomm/examples/internal/nn"
	"github.com/lbcomm/lbcomm/matrix"
)

//go:embed kernels.ptx
var ptx string

const blockSize = 256

// Move takes net to a GPU, and returns it for closing. The ranks of a node take
// its GPUs in turn, and share them if they are more.
func Move(net *nn.Net, rankInNode int) (io.Closer, error) {
	count, err := cuda.Count()
	if err != nil {
		return nil, err
	}
	device, err := cuda.Open(rankInNode % max(1, count))
	if err != nil {
		return nil, err
	}
	p, err := newProcessor(device)
	if err == nil {
		err = net.MoveTo(p)
	}
	if err != nil {
		device.Close()
		return nil, err
	}
	return device, nil
}

// processor is an nn.Processor that queues its work on one stream.
type processor struct {
	device  *cuda.Device
	stream  *cuda.Stream
	kernels map[string]*cuda.Kernel
	staging cuda.Slice[byte]    // a batch's images, then its labels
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

func (p *processor) Brightness(x *nn.Matrix, images []byte) error {
	staged, err := p.stage(images)
	if err != nil {
		return err
	}
	_, stride := x.Ptr()
	return p.launch("brightness", len(images), p.elements(x), integer(stride), staged, integer(fashion.Pixels), integer(len(images)))
}

func (p *processor) Rectify(x *nn.Matrix) error {
	return p.launch("rectify", size(x), p.elements(x), integer(size(x)))
}

func (p *processor) RectifyGrad(dx, x *nn.Matrix) error {
	return p.launch("rectify_grad", size(x), p.elements(dx), p.elements(x), integer(size(x)))
}

func (p *processor) CrossEntropy(logits *nn.Matrix, labels []byte) error {
	staged, err := p.stage(labels)
	if err != nil {
		return err
	}
	p.samples += len(labels)
	return p.launch("cross_entropy", blockSize, p.elements(logits), integer(fashion.Classes), staged, integer(len(labels)), p.totals)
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

// stage uploads data for the next kernel.
func (p *processor) stage(data []byte) (staged cuda.Slice[byte], err error) {
	if p.staging.Len() < len(data) {
		if err := p.staging.Free(); err != nil {
			return staged, err
		}
		if p.staging, err = cuda.Alloc[byte](p.device, len(data)); err != nil {
			return staged, err
		}
	}
	staged = p.staging.Slice(0, len(data))
	return staged, cuda.Upload(staged, data, p.stream)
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
