package cuda

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu/cudriver"
)

// Module is a user's kernels, loaded on a Device.
type Module struct {
	device *Device
	handle cudriver.Module
	queued sync.WaitGroup // launches that have not reached the GPU; added to under device.mu
}

// LoadPTX loads the output of "nvcc -ptx".
func (d *Device) LoadPTX(ptx string) (*Module, error) {
	m := &Module{device: d}
	err := d.use(func() (err error) {
		if strings.ContainsRune(strings.TrimRight(ptx, "\x00"), 0) || !strings.Contains(ptx, ".version") {
			return invalid("the text is not PTX; pass the content of a file that nvcc -ptx wrote")
		}
		if m.handle, err = d.card.LoadModule(ptx); err == nil {
			d.locked(func() { d.modules[m] = struct{}{} })
		}
		return err
	})
	if err != nil {
		return nil, failed("LoadPTX", err)
	}
	return m, nil
}

// enter keeps m loaded until m.queued.Done.
func (m *Module) enter() (err error) {
	m.device.locked(func() {
		if _, loaded := m.device.modules[m]; loaded {
			m.queued.Add(1)
		} else {
			err = closedError("the Module is closed")
		}
	})
	return err
}

// Close waits for the Module's launches, and unloads it. It may be repeated.
func (m *Module) Close() (err error) {
	if m == nil {
		return nil
	}
	d := m.device
	_ = d.use(func() error { // a closed Device has unloaded it
		loaded := false
		d.locked(func() {
			_, loaded = d.modules[m]
			delete(d.modules, m)
		})
		if loaded {
			m.queued.Wait()
			err = d.card.CloseModule(m.handle)
		}
		return nil
	})
	return failed("Close", err)
}

// Kernel is a __global__ function.
type Kernel struct {
	module   *Module
	name     string
	function cudriver.Function
	sizes    []int // of the parameters
	known    bool  // whether the driver has told the sizes
}

// Kernel finds a kernel by its name in the PTX, which is mangled unless it was
// declared extern "C".
func (m *Module) Kernel(name string) (*Kernel, error) {
	if m == nil {
		return nil, failed("Kernel", invalid("the Module is nil"))
	}
	k := &Kernel{module: m, name: name}
	err := m.device.use(func() (err error) {
		if err := m.enter(); err != nil {
			return err
		}
		defer m.queued.Done()
		if k.function, err = m.device.card.Function(m.handle, name); err != nil {
			return invalid(`no kernel %q in the module; is it extern "C"? %v`, name, err)
		}
		k.sizes, k.known = m.device.card.ParamSizes(k.function)
		return nil
	})
	if err != nil {
		return nil, failed("Kernel", err)
	}
	return k, nil
}

// Dim is a size in up to three dimensions. A Y or Z of 0 means 1.
type Dim struct{ X, Y, Z int }

// Geometry is the size of a launch: Grid in blocks, Block in threads, and the
// dynamic shared memory of each block. A Grid.X of 0 launches nothing.
type Geometry struct {
	Grid, Block Dim
	SharedBytes int
}

func (g Geometry) forDriver() (cudriver.Geometry, error) {
	sizes := func(d Dim) [3]int { return [3]int{d.X, cmp.Or(d.Y, 1), cmp.Or(d.Z, 1)} }
	out := cudriver.Geometry{Grid: sizes(g.Grid), Block: sizes(g.Block), SharedBytes: g.SharedBytes}
	all := slices.Concat(out.Grid[:], out.Block[:], []int{g.SharedBytes})
	if slices.Min(all) < 0 || slices.Max(all) > 1<<31-1 || g.Block.X == 0 {
		return out, invalid("cannot launch %+v; sizes run from 0 to 2³¹−1, and a block needs a thread", g)
	}
	return out, nil
}

// Arg is an argument of a kernel: a [Slice], which passes its address, or a [Scalar].
type Arg interface {
	param(h *holder, index int) []byte
}

func (s Slice[T]) param(h *holder, index int) []byte {
	h.hold(fmt.Sprint("argument ", index), s.extent())
	return binary.NativeEndian.AppendUint64(nil, uint64(s.ptr))
}

type scalar []byte

func (s scalar) param(*holder, int) []byte { return s }

// Scalar passes x by value. Mind the width: C's int is an int32.
func Scalar[T engine.Number](x T) Arg { return scalar(elem.Bytes([]T{x})) }

// Launch puts the kernel on s. Drivers from CUDA 12.4 on let it check the number
// and sizes of the arguments.
func (k *Kernel) Launch(s *Stream, g Geometry, args ...Arg) error {
	if k == nil || k.module == nil {
		return failed("Launch", invalid("the Kernel is nil"))
	}
	h := s.newHolder()
	params, packing := k.pack(h, args)
	geometry, sizing := g.forDriver()
	err := cmp.Or(h.err, packing, sizing)
	if err == nil && h.card != k.module.device.card {
		err = invalid("kernel %s and the stream are on different GPUs", k.name)
	}
	if err == nil && g.Grid.X > 0 {
		err = k.module.enter()
	}
	if err != nil || g.Grid.X == 0 {
		return failed("Launch", h.release(err))
	}
	h.then = k.module.queued.Done
	return failed("Launch", s.submit(h, func() error {
		if err := h.card.Launch(k.function, geometry, params, s.handle); err != nil {
			return failed("Launch", fmt.Errorf("kernel %s with %+v: %w", k.name, g, err))
		}
		return nil
	}))
}

// pack lays out the arguments, each aligned to its size.
func (k *Kernel) pack(h *holder, args []Arg) (params []byte, err error) {
	sizes := make([]int, len(args))
	for i, arg := range args {
		if arg == nil {
			return nil, invalid("argument %d of kernel %s is nil", i, k.name)
		}
		param := arg.param(h, i)
		sizes[i] = len(param)
		params = append(append(params, make([]byte, -len(params)&(len(param)-1))...), param...)
	}
	if k.known && !slices.Equal(sizes, k.sizes) {
		return nil, invalid("kernel %s takes arguments of %v bytes, but got %v", k.name, k.sizes, sizes)
	}
	return params, nil
}
