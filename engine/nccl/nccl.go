// Package nccl lets the site's NCCL carry the data of package cuda, over NVLink
// and InfiniBand. Import it, and choose it in engine.Config or with
// LBCOMM_GPU_BACKEND:
//
//	import _ "github.com/lbcomm/lbcomm/engine/nccl"
//
//	c, err := engine.Init(ctx, engine.Config{GPUBackend: "nccl"})
//
// It loads libnccl.so.2, version 2.14 or later, at the first device call. Calls
// are checked, counted, timed out and aborted as with the built-in routes.
//
// NCCL itself reduces only where it keeps the number rules: Sum, Prod, Min and
// Max of the integer types it has, and Sum and Avg of float32 and float64, which
// may then differ in rounding, unless Reproducible is set. Otherwise it carries
// bytes for lbcomm's kernels.
//
// NCCL's kernels wait for their peers, and two of them can deadlock. So a rank
// runs one at a time, and the ranks agree on the host that all are free before
// they launch. Calls on different communicators thus still finish in any order,
// but do not overlap. A rank needs a GPU of its own.
//
// Communicators that have the same ranks in the same order share one NCCL
// communicator, with its buffers and connections.
package nccl

import (
	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/gpu/libnccl"
	"github.com/lbcomm/lbcomm/internal/gpu/nccl"
)

func init() { backend.Register(backend.NCCL, nccl.Opener(libnccl.System{})) }
