package ops

//go:generate go run github.com/lbcomm/lbcomm/internal/gpu/genptx kernels.cu

import (
	"cmp"
	_ "embed"
	"fmt"

	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/examples/internal/kernel"
	"github.com/lbcomm/lbcomm/matrix"
)

//go:embed kernels.ptx
var ptx string

const warp = 32 // threads

// threadsPerTask lists the kernels of kernels.cu.
var threadsPerTask = map[string]int{
	"embed": 1, "table_grad": 1, "positions_grad": 1, "gelu": 1, "gelu_grad": 1, "mix": 1,
	"layer_norm": warp, "layer_norm_grad": warp, "layer_norm_sums": warp, "attend": warp, "attend_grad": warp, "cross_entropy": warp,
}

type device[F Float] struct{ kernels *kernel.Set }

// OnDevice returns a Processor that queues its work on a new stream. It lasts until d is closed.
func OnDevice[F Float](d *cuda.Device) (Processor[F], error) {
	var names []string
	for name := range threadsPerTask {
		names = append(names, typed[F](name))
	}
	kernels, err := kernel.Load(d, ptx, names...)
	if err != nil {
		return nil, err
	}
	return &device[F]{kernels}, nil
}

// typed returns the name of a kernel's instance for F.
func typed[F Float](name string) string { return fmt.Sprintf("%s_%T", name, F(0)) }

func (p *device[F]) Stream() matrix.Stream { return p.kernels.Stream }

// launch queues a kernel. Its arguments are matrices, parts of them, integers and elements.
func (p *device[F]) launch(name string, tasks int, args ...any) error {
	if tasks == 0 {
		return nil
	}
	params := []cuda.Arg{cuda.Scalar(int64(tasks))}
	for _, arg := range args {
		var param cuda.Arg
		switch arg := arg.(type) {
		case cuda.Arg:
			param = arg
		case matrix.Matrix[F]:
			param = kernel.Elements(p.kernels, arg)
		case Tokens:
			param = kernel.Elements(p.kernels, arg)
		case int:
			param = cuda.Scalar(int64(arg))
		case F:
			param = cuda.Scalar(arg)
		}
		params = append(params, param)
	}
	return p.kernels.Launch(typed[F](name), tasks*threadsPerTask[name], params...)
}

func (p *device[F]) Embed(y, table, positions matrix.Matrix[F], tokens Tokens) error {
	_, context := tokens.Dims()
	_, width := dims(y)
	return p.launch("embed", kernel.Size(y), y, table, positions, tokens, context, width)
}

func (p *device[F]) EmbedGrad(dTable, dPositions, dy matrix.Matrix[F], tokens Tokens) error {
	sequences, context := tokens.Dims()
	rows, width := dims(dy)
	return cmp.Or(
		p.launch("table_grad", kernel.Size(dTable), dTable, dy, tokens, rows, width),
		p.launch("positions_grad", context*width, dPositions, dy, sequences, context*width))
}

func (p *device[F]) LayerNorm(y, stats, x, weight, bias matrix.Matrix[F]) error {
	rows, width := dims(x)
	return p.launch("layer_norm", rows, y, stats, x, weight, bias, width, F(epsilon))
}

func (p *device[F]) LayerNormGrad(dx, dWeight, dBias, stats, x, weight, dy matrix.Matrix[F]) error {
	rows, width := dims(x)
	return cmp.Or(
		p.launch("layer_norm_sums", width, dWeight, dBias, stats, x, dy, rows, width),
		p.launch("layer_norm_grad", rows, dx, stats, x, weight, dy, width))
}

func (p *device[F]) GELU(y, x matrix.Matrix[F]) error { return p.launch("gelu", kernel.Size(x), y, x) }

func (p *device[F]) GELUGrad(dx, x, dy matrix.Matrix[F]) error {
	return p.launch("gelu_grad", kernel.Size(x), dx, x, dy)
}

// split returns qkv from its first query, key and value on. It must not be empty.
func (p *device[F]) split(qkv matrix.Matrix[F], h Heads) (q, k, v cuda.Slice[F]) {
	q = kernel.Elements(p.kernels, qkv)
	return q, q.Slice(h.Size, q.Len()), q.Slice(2*h.Size, q.Len())
}

// Whether the kernel mix transposes.
const plain, transposed = 0, 1

func (p *device[F]) Attention(y, probs, qkv matrix.Matrix[F], h Heads) error {
	if kernel.Size(y) == 0 {
		return nil
	}
	rows, cols := dims(y)
	heads := cols / h.Size
	_, _, v := p.split(qkv, h)
	return cmp.Or(
		p.launch("attend", rows*heads, probs, qkv, heads, h.Size, h.Context, F(h.scale())),
		p.launch("mix", kernel.Size(y), y, h.Size, probs, plain, v, 3*h.Size, heads, h.Size, h.Context))
}

func (p *device[F]) AttentionGrad(dqkv, probs, qkv, dy matrix.Matrix[F], h Heads) error {
	if kernel.Size(dy) == 0 {
		return nil
	}
	rows, cols := dims(dy)
	heads := cols / h.Size
	q, k, _ := p.split(qkv, h)
	dq, dk, dv := p.split(dqkv, h)
	return cmp.Or(
		p.launch("mix", kernel.Size(dy), dv, 3*h.Size, probs, transposed, dy, h.Size, heads, h.Size, h.Context),
		p.launch("attend_grad", rows*heads, probs, qkv, dy, heads, h.Size, h.Context, F(h.scale())),
		p.launch("mix", kernel.Size(dy), dq, 3*h.Size, probs, plain, k, 3*h.Size, heads, h.Size, h.Context),
		p.launch("mix", kernel.Size(dy), dk, 3*h.Size, probs, transposed, q, 3*h.Size, heads, h.Size, h.Context))
}

func (p *device[F]) CrossEntropy(losses, logits matrix.Matrix[F], targets Tokens, weight F) error {
	rows, classes := dims(logits)
	return p.launch("cross_entropy", rows, losses, logits, targets, classes, weight)
}
