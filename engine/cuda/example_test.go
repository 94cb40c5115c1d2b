package cuda_test

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
)

// Four ranks add their vectors, and rank 0 prints [6 4].
func ExampleAllReduce() {
	err := engine.RunLocal(context.Background(), 4, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		device, err := cuda.OpenFor(c)
		if err != nil {
			return err
		}
		defer device.Close() // frees the stream and the memory too
		s, err := device.NewStream()
		if err != nil {
			return err
		}
		x, err := cuda.Alloc[float32](device, 2)
		if err != nil {
			return err
		}
		values := []float32{float32(c.Rank()), 1}
		err = cmp.Or(cuda.Upload(x, values, s), cuda.AllReduce(ctx, c, x, x, engine.Sum, s), cuda.Download(values, x, s))
		if err == nil && c.Rank() == 0 {
			fmt.Println(values)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
}

// The PTX is what nvcc -ptx makes of
//
//	extern "C" __global__ void scale(int n, float *x, float factor) { … }
func ExampleKernel_Launch() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ptx, err := os.ReadFile("scale.ptx")
	check(err)
	device, err := cuda.Open(0)
	check(err)
	defer device.Close()
	module, err := device.LoadPTX(string(ptx))
	check(err)
	scale, err := module.Kernel("scale")
	check(err)
	s, err := device.NewStream()
	check(err)
	x, err := cuda.Alloc[float32](device, 1024)
	check(err)

	geometry := cuda.Geometry{Grid: cuda.Dim{X: 4}, Block: cuda.Dim{X: 256}}
	check(scale.Launch(s, geometry, cuda.Scalar(int32(x.Len())), x, cuda.Scalar(float32(0.5))))
	check(s.Sync(context.Background()))
}
