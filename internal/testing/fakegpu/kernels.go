package fakegpu

import (
	"bytes"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/kernel/reduce"
)

// Memory returns n bytes of device memory.
type Memory func(p driver.Ptr, n int) []byte

// Kernel stands in for a __global__ function.
type Kernel struct {
	ParamSizes []int
	Run        func(memory Memory, g driver.Geometry, params []byte)
}

var ownKernels = func() map[string]Kernel {
	kernels := matrixKernels()
	addReduceKernels(kernels)
	addPackKernels(kernels)
	addUpdateKernels(kernels)
	for t := elem.Int8; t <= elem.Float64; t++ {
		kernels["combine_"+t.String()] = Kernel{Run: func(memory Memory, g driver.Geometry, params []byte) {
			combine(memory, t, &elem.Slice[gpu.Batch](params)[0], g.Grid[1])
		}}
	}
	return kernels
}()

func word(memory Memory, address uint64) *uint32 {
	return &elem.Slice[uint32](memory(driver.Ptr(address), 4))[0]
}

func combine(memory Memory, t elem.Type, b *gpu.Batch, jobs int) {
	for _, guard := range b.Words[len(b.Words)-int(b.Guards):] {
		if *word(memory, guard) == 0 {
			atomic.AddUint32(word(memory, b.Refusals), 1)
			return
		}
	}
	listed := b.Sources
	if b.Pitch != 0 {
		listed = 1
	}
	for words := range slices.Chunk(b.Words[:jobs*int(2+listed+b.Targets)], int(2+listed+b.Targets)) {
		n, head := int(words[0])*t.Size(), words[1]*uint64(t.Size())
		at := func(p uint64) []byte {
			if int(head)+16 <= n && (p+head)%16 != 0 {
				return memory(0, n) // a misaligned vector
			}
			return memory(driver.Ptr(p), n)
		}
		sources := make([][]byte, b.Sources)
		for k := range b.Sources {
			sources[k] = at(words[2+k%listed] + k*b.Pitch)
		}
		result := fold(t, elem.Op(b.Op), sources, int(b.Ranks))
		for _, target := range words[2+listed:] {
			copy(at(target), result)
		}
	}
}

// fold reduces sources in order. An average is divided by ranks.
func fold(t elem.Type, op elem.Op, sources [][]byte, ranks int) []byte {
	result := bytes.Clone(sources[0])
	if len(sources) == 1 && op != elem.Avg {
		return result
	}
	kernel, zeros := reduce.For(t, op), make([]byte, len(result))
	if len(sources) == 1 {
		kernel.Combine(result, result, zeros, 0, ranks)
		return result
	}
	kernel.Fold(result, make([]byte, len(result)/t.Size()*kernel.PartialSize), ranks, func(rank int) []byte { return sources[rank] })
	return result
}

func (c *context) LoadModule(string) (driver.Module, error) {
	defer c.lock()()
	c.changingMemory()
	return driver.Module(c.create()), nil
}

func (c *context) CloseModule(driver.Module) error {
	c.synchronize()
	defer c.lock()()
	c.changingMemory()
	c.counts.Live--
	return nil
}

func (c *context) Function(_ driver.Module, name string) (driver.Function, error) {
	defer c.lock()()
	c.changingMemory()
	for _, kernels := range []map[string]Kernel{ownKernels, c.Kernels} {
		if k, ok := kernels[name]; ok {
			c.kernels = append(c.kernels, k)
			return driver.Function(len(c.kernels)), nil
		}
	}
	return 0, fmt.Errorf("no function %s", name)
}

func (c *context) ParamSizes(f driver.Function) (sizes []int, known bool) {
	defer c.lock()()
	return c.kernels[f-1].ParamSizes, true
}

func (c *context) Launch(f driver.Function, g driver.Geometry, params []byte, s driver.Stream) error {
	if slices.Min(g.Grid[:]) < 1 || g.Block[0]*g.Block[1]*g.Block[2] > 1024 {
		return fmt.Errorf("invalid launch of %v", g)
	}
	params = bytes.Clone(params)
	return c.queueFunc(s, func() {
		c.kernels[f-1].Run(c.bytes, g, params)
		c.counts.Launches++
	})
}
