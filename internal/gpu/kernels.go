package gpu

import (
	"cmp"
	_ "embed"
	"errors"
	"math/bits"
	"slices"

	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

//go:generate go run github.com/lbcomm/lbcomm/internal/gpu/genptx kernels.cu
//go:embed kernels.ptx
var kernelsPTX string

const (
	blockThreads = 256
	vectorBytes  = 16
	maxBlocks    = 1 << 20 // the kernels loop beyond
)

type kernels struct {
	module   driver.Module
	combine  [elem.NumTypes]driver.Function
	refusals []byte // a pinned uint32, which counts the blocks that found a guard revoked
}

func (k *kernels) load(ctx driver.Context) (err error) {
	if k.module, err = ctx.LoadModule(kernelsPTX); err != nil {
		return err
	}
	byName := map[string]*driver.Function{}
	for t := elem.Int8; t <= elem.Float64; t++ {
		byName["combine_"+t.String()] = &k.combine[t]
	}
	for name, f := range byName {
		if *f, err = ctx.Function(k.module, name); err != nil {
			return errors.Join(err, ctx.CloseModule(k.module))
		}
	}
	return nil
}

// Batch is the argument of a combine kernel. kernels.cu describes it.
type Batch struct {
	Op, Sources, Targets, Pitch, Ranks uint64
	Guards, Refusals                   uint64
	Words                              [256]uint64
}

// MaxAddresses is the most sources, targets and guards that a job can have together.
const MaxAddresses = len(Batch{}.Words) - 2

// HasKernel reports whether the GPU can reduce t with op.
func HasKernel(t elem.Type, op elem.Op) bool { return !t.IsComplex() || op != elem.Prod }

// Component returns the real type of which t is made.
func Component(t elem.Type) elem.Type {
	switch t {
	case elem.Complex64:
		return elem.Float32
	case elem.Complex128:
		return elem.Float64
	}
	return t
}

// Combine queues w's jobs, in any order. With NoOp they have one source, which they copy.
func (c *Context) Combine(t elem.Type, op elem.Op, w *WorkList, s driver.Stream) error {
	jobs, b := w.jobs, &w.batch
	if op == elem.NoOp {
		// Floats would go through a conversion, which may change a NaN.
		t, op = elem.Uint8+elem.Type(bits.TrailingZeros(uint(Component(t).Size()))), elem.Or
	}
	b.Guards, b.Refusals = uint64(len(w.Guards)), uint64(c.PinnedAddress(c.kernels.refusals))
	free := len(b.Words) - len(w.Guards)
	copy(b.Words[free:], elem.Slice[uint64](elem.Bytes(w.Guards)))
	slices.SortStableFunc(jobs, func(a, b Job) int { return cmp.Compare(a.class(), b.class()) })
	for len(jobs) > 0 {
		b.Op, b.Sources, b.Targets = uint64(op), uint64(len(jobs[0].Sources)), uint64(len(jobs[0].Targets))
		b.Ranks = b.Sources
		n, room := 1, min(len(jobs), free/int(2+b.Sources+b.Targets))
		for n < room && jobs[n].class() == jobs[0].class() {
			n++
		}
		if err := c.launchBatch(t, b, jobs[:n], s); err != nil {
			return err
		}
		jobs = jobs[n:]
	}
	return nil
}

// CombineRows queues the reduction into dst of n rows, which start pitch bytes apart.
func (c *Context) CombineRows(t elem.Type, op elem.Op, dst, rows driver.Ptr, bytes, pitch, n int, s driver.Stream) error {
	b := &Batch{Op: uint64(op), Sources: uint64(n), Targets: 1, Pitch: uint64(pitch), Ranks: uint64(n)}
	return c.launchBatch(t, b, []Job{{[]driver.Ptr{rows}, []driver.Ptr{dst}, bytes}}, s)
}

// Divide queues what turns a sum of floats over some ranks into their average.
func (c *Context) Divide(t elem.Type, sum driver.Ptr, bytes, ranks int, s driver.Stream) error {
	b := &Batch{Op: uint64(elem.Avg), Sources: 1, Targets: 1, Ranks: uint64(ranks)}
	return c.launchBatch(t, b, []Job{{[]driver.Ptr{sum}, []driver.Ptr{sum}, bytes}}, s)
}

func (c *Context) launchBatch(t elem.Type, b *Batch, jobs []Job, s driver.Stream) error {
	t = Component(t)
	words, longest := b.Words[:0], 0
	for i := range jobs {
		j := &jobs[i]
		words = append(words, uint64(j.bytes/t.Size()), uint64(j.head(int(b.Pitch))/t.Size()))
		for _, p := range j.Sources {
			words = append(words, uint64(p))
		}
		for _, p := range j.Targets {
			words = append(words, uint64(p))
		}
		longest = max(longest, j.bytes)
	}
	return c.Launch(c.kernels.combine[t], geometry((longest+vectorBytes-1)/vectorBytes, len(jobs)), BytesOf(b), s)
}

func geometry(threads, jobs int) driver.Geometry {
	blocks := min((threads+blockThreads-1)/blockThreads, maxBlocks)
	return driver.Geometry{Grid: [3]int{blocks, jobs, 1}, Block: [3]int{blockThreads, 1, 1}}
}
