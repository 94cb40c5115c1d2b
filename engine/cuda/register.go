package cuda

import (
	"os"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/nvtx"
	"github.com/lbcomm/lbcomm/internal/gpu/route"
)

func init() {
	backend.Register[gpu.Opener](backend.BuiltinGPU, route.Open)
	if path := os.Getenv(nvtx.Variable); path != "" {
		backend.Register[trace.Profiler](backend.Profiler, nvtx.New(path))
	}
}
