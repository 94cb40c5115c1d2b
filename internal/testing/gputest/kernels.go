package gputest

import (
	_ "embed"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/testing/fakegpu"
)

// PTX has the kernels fill_late and scale.
//
//go:generate go run github.com/lbcomm/lbcomm/internal/gpu/genptx kernels.cu
//go:embed kernels.ptx
var PTX string

// OneBlock is how both kernels are launched.
var OneBlock = cuda.Geometry{Grid: cuda.Dim{X: 1}, Block: cuda.Dim{X: 256}}

var fakeKernels = map[string]fakegpu.Kernel{
	// On the fake GPU all work is late.
	"fill_late": {ParamSizes: []int{8, 4, 4, 8}, Run: func(memory fakegpu.Memory, _ driver.Geometry, params []byte) {
		args := elem.Slice[struct {
			x     driver.Ptr
			n     int32
			value float32
		}](params)[0]
		x := elem.Slice[float32](memory(args.x, 4*int(args.n)))
		for i := range x {
			x[i] = args.value
		}
	}},
	"scale": {ParamSizes: []int{4, 8, 4}, Run: func(memory fakegpu.Memory, _ driver.Geometry, params []byte) {
		n, p, factor := elem.Slice[int32](params)[0], elem.Slice[driver.Ptr](params)[1], elem.Slice[float32](params)[4]
		x := elem.Slice[float32](memory(p, 4*int(n)))
		for i := range x {
			x[i] *= factor
		}
	}},
}

func (r *Rank) launch(name string, s *cuda.Stream, args ...cuda.Arg) {
	k, err := r.module.Kernel(name)
	require.NoError(r, err)
	require.NoError(r, k.Launch(s, OneBlock, args...))
}

// FillLate puts a kernel on s that fills x after a delay.
func (r *Rank) FillLate(x cuda.Slice[float32], value float32, delay time.Duration, s *cuda.Stream) {
	r.launch("fill_late", s, x, cuda.Scalar(int32(x.Len())), cuda.Scalar(value), cuda.Scalar(delay))
}

// Scale puts a kernel on s that multiplies x.
func (r *Rank) Scale(x cuda.Slice[float32], factor float32, s *cuda.Stream) {
	r.launch("scale", s, cuda.Scalar(int32(x.Len())), x, cuda.Scalar(factor))
}
