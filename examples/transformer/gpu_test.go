package main

import (
	"testing"

	"github.com/lbcomm/lbcomm/internal/testing/cudaemu"
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func onGPU(cfg config) config {
	cfg.gpu = true
	return cfg
}

func TestGPUTrainsAsTheHostDoes(t *testing.T) {
	gputest.NeedGPU(t)
	const steps = 5
	want := finish[float64](t, 1, tiny(serial, steps))
	assertAlike(t, want, finish[float32](t, 1, onGPU(tiny(serial, steps))), 1e-4)
	for _, l := range []layout{serial, {data: 1, stages: 1, tensor: 4}, {data: 2, stages: 2, tensor: 2, micro: 2, shard: true}} {
		assertAlike(t, want, finish[float64](t, l.ranks(), onGPU(tiny(l, steps))), 1e-9)
	}
}

func TestEmulatedGPUResumesWhatTheHostSaved(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	gputest.UseFake(t).Kernels = cudaemu.Kernels(t, "../internal/ops/kernels.cu")
	l := layout{data: 1, stages: 2, tensor: 2, micro: 2}
	cfg := onGPU(tiny(l, 2))
	cfg.checkpoint = saveAfter(t, 1)
	assertAlike(t, finish[float64](t, 1, tiny(serial, cfg.steps)), finish[float64](t, l.ranks(), cfg), 1e-9)
}
