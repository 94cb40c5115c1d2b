package main

import (
	"testing"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/examples/internal/ops"
	"github.com/lbcomm/lbcomm/internal/testing/cudaemu"
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func onGPU[F ops.Float](world *engine.Comm) (ops.Processor[F], func() error, error) {
	device, err := gputest.OpenFor(world)
	if err != nil {
		return nil, nil, err
	}
	p, err := ops.OnDevice[F](device)
	return p, device.Close, err
}

func TestGPUTrainsAsTheHostDoes(t *testing.T) {
	gputest.NeedGPU(t)
	const steps = 5
	want := finish(t, 1, onHost[float64], tiny(serial, steps))
	assertAlike(t, want, finish(t, 1, onGPU[float32], tiny(serial, steps)), 1e-4)
	for _, l := range []layout{serial, {data: 1, stages: 1, tensor: 4}, {data: 2, stages: 2, tensor: 2, micro: 2, shard: true}} {
		assertAlike(t, want, finish(t, l.ranks(), onGPU[float64], tiny(l, steps)), 1e-9)
	}
}

func TestEmulatedGPUResumesWhatTheHostSaved(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	gputest.UseFake(t).Kernels = cudaemu.Kernels(t, "../internal/ops/kernels.cu")
	l := layout{data: 2, stages: 2, tensor: 2, micro: 2, shard: true}
	cfg := tiny(l, 2)
	cfg.checkpoint = saveAfter(t, 1)
	assertAlike(t, finish(t, 1, onHost[float64], tiny(serial, cfg.steps)), finish(t, l.ranks(), onGPU[float64], cfg), 1e-9)
}
