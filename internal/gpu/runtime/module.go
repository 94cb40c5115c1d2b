package runtime

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// Module is a user's kernels, loaded on a Device.
type Module struct {
	device *Device
	handle driver.Module
	queued sync.WaitGroup // launches that have not reached the GPU; added to under device.mu
}

// LoadModule loads kernels from the text that the driver compiles.
func (d *Device) LoadModule(text string) (*Module, error) {
	m := &Module{device: d}
	err := d.use(func() (err error) {
		if m.handle, err = d.gpu.LoadModule(text); err == nil {
			d.locked(func() { d.modules[m] = struct{}{} })
		}
		return err
	})
	if err != nil {
		return nil, err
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
			err = cmp.Or(d.gpu.Fence(), d.gpu.CloseModule(m.handle))
		}
		return nil
	})
	return err
}

// Kernel is a __global__ function.
type Kernel struct {
	module   *Module
	name     string
	function driver.Function
	sizes    []int // of the parameters
	known    bool  // whether the driver has told the sizes
}

// Kernel finds a kernel by its name in the PTX, which is mangled unless it was
// declared extern "C".
func (m *Module) Kernel(name string) (*Kernel, error) {
	if m == nil {
		return nil, invalid("the Module is nil")
	}
	k := &Kernel{module: m, name: name}
	err := m.device.use(func() (err error) {
		if err := m.enter(); err != nil {
			return err
		}
		defer m.queued.Done()
		if k.function, err = m.device.gpu.Function(m.handle, name); err != nil {
			return invalid(`no kernel %q in the module; is it extern "C"? %v`, name, err)
		}
		k.sizes, k.known = m.device.gpu.ParamSizes(k.function)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return k, nil
}

// Arg is an argument of a kernel: Value if there is one, and otherwise the address of Memory.
type Arg struct {
	Value  []byte
	Memory Extent
}

// Launch puts the kernel on s. A grid without blocks launches nothing.
func (k *Kernel) Launch(s *Stream, g driver.Geometry, args []Arg) error {
	if k == nil || k.module == nil {
		return invalid("the Kernel is nil")
	}
	h := s.newHolder()
	params, packing := k.pack(h, args)
	err := cmp.Or(h.err, packing, checkGeometry(g))
	if err == nil && h.gpu != k.module.device.gpu {
		err = invalid("kernel %s and the stream are on different GPUs", k.name)
	}
	if err == nil && g.Grid[0] > 0 {
		err = k.module.enter()
	}
	if err != nil || g.Grid[0] == 0 {
		return h.release(err)
	}
	h.then = k.module.queued.Done
	return s.submit(h, func() error {
		if err := h.gpu.Launch(k.function, g, params, s.handle); err != nil {
			return fmt.Errorf("launching kernel %s with %+v: %w", k.name, g, err)
		}
		return nil
	})
}

func checkGeometry(g driver.Geometry) error {
	all := slices.Concat(g.Grid[:], g.Block[:], []int{g.SharedBytes})
	if slices.Min(all) < 0 || slices.Max(all) > math.MaxInt32 || g.Block[0] == 0 {
		return invalid("cannot launch %+v; sizes run from 0 to 2³¹−1, and a block needs a thread", g)
	}
	return nil
}

// pack lays out the arguments, each aligned to its size.
func (k *Kernel) pack(h *holder, args []Arg) (params []byte, err error) {
	sizes := make([]int, len(args))
	for i, arg := range args {
		param := arg.Value
		if param == nil {
			if !arg.Memory.Type.Valid() {
				return nil, invalid("argument %d of kernel %s is nil", i, k.name)
			}
			h.hold("argument "+strconv.Itoa(i), arg.Memory)
			param = binary.NativeEndian.AppendUint64(nil, uint64(arg.Memory.Ptr))
		}
		sizes[i] = len(param)
		params = append(append(params, make([]byte, -len(params)&(len(param)-1))...), param...)
	}
	if k.known && !slices.Equal(sizes, k.sizes) {
		return nil, invalid("kernel %s takes arguments of %v bytes, but got %v", k.name, k.sizes, sizes)
	}
	return params, nil
}
