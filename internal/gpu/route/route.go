// Package route is the built-in back end for device memory, which needs only the driver.
// For each call it chooses among three routes: shared within a GPU, peer between the GPUs
// of a node, and staged through the host.
//
// All waiting for other ranks happens on the host. Whatever reaches the GPU can run to its
// end alone, so a lost rank cannot wedge it.
package route

import (
	"cmp"
	"context"
	"errors"

	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/route/peer"
	"github.com/lbcomm/lbcomm/internal/gpu/route/shared"
	"github.com/lbcomm/lbcomm/internal/gpu/route/staged"
)

// builtin implements gpu.Backend.
type builtin struct {
	info         *call.Info
	hasNeighbour bool // another rank is on this one's node

	// Only collectives use the rest, one at a time.
	lock        *gpu.BufferLock // nil before the first
	advised     bool            // adviseNCCL has looked
	descriptors []gpu.Descriptor
	shared      *shared.Route
	peer        *peer.Route
	staged      *staged.Route
}

// Open is a gpu.Opener.
func Open(info *call.Info) (gpu.Backend, error) {
	b := &builtin{info: info, descriptors: make([]gpu.Descriptor, len(info.Members)), shared: shared.New(info), peer: peer.New(info), staged: staged.New(info)}
	for rank := range info.Members {
		b.hasNeighbour = b.hasNeighbour || rank != info.Rank && b.sameNode(rank)
	}
	return b, nil
}

func (b *builtin) sameNode(rank int) bool {
	return b.info.Members[rank].Node == b.info.Members[b.info.Rank].Node
}

func (b *builtin) Close() error {
	if b.lock != nil {
		b.lock.Close()
	}
	return errors.Join(b.shared.Close(), b.staged.Close())
}

func (b *builtin) Collective(ctx context.Context, slot backend.Slot, c *gpu.Call) error {
	first := b.lock == nil
	if first {
		b.lock = gpu.NewBufferLock()
	}
	err := b.carry(ctx, slot, c)
	b.lock.Revoke()
	if err != nil {
		return cmp.Or(err, b.shared.Revoke())
	}
	if first {
		b.adviseOpenFor(c.GPU)
	}
	return nil
}

func (b *builtin) carry(ctx context.Context, slot backend.Slot, c *gpu.Call) error {
	guard, err := b.shared.Guard(c.GPU)
	if err != nil {
		return err
	}
	all := b.descriptors
	all[b.info.Rank] = c.GPU.Publish(b.lock, c.Dst, c.Src, guard, b.hasNeighbour && !b.shared.Unmappable)
	if err := gpu.AllGather(ctx, slot, all, b.info.Rank); err != nil {
		return err
	}
	b.shared.FindCliques(all)
	if !b.onOneGPU() {
		if carried, err := b.peer.Collective(ctx, slot, c, all); carried || err != nil {
			return err
		}
	}
	// A reduction in two stages would not add in the order of the ranks.
	if !c.Verb.Reduces() || b.shared.OneClique() && gpu.HasKernel(c.Type, c.Op) {
		if err := b.shared.Collective(ctx, slot, c, all); err != nil || b.shared.OneClique() {
			return err
		}
	}
	b.adviseNCCL(c)
	return b.staged.Collective(ctx, slot, c, b.shared.Leaders)
}

func (b *builtin) onOneGPU() bool {
	for i := range b.descriptors {
		if b.descriptors[i].GPU != b.descriptors[0].GPU {
			return false
		}
	}
	return true
}

// adviseOpenFor warns if the ranks of rank 0's node share one GPU, and leave others idle.
func (b *builtin) adviseOpenFor(c *gpu.Context) {
	if b.info.Rank != 0 || !b.hasNeighbour || c.Visible() < 2 {
		return
	}
	for rank, d := range b.descriptors {
		if b.sameNode(rank) && d.GPU != c.UUID() {
			return
		}
	}
	c.WarnOnce(b.info.Logger, "the communicator's ranks on this node share one GPU, though there are more; cuda.OpenFor spreads the ranks over all",
		zap.String("comm", b.info.Name), zap.Int("visible", c.Visible()))
}

// adviseNCCL warns if a call is staged although the ranks have GPUs of their own.
func (b *builtin) adviseNCCL(c *gpu.Call) {
	if b.info.Rank != 0 || b.info.GPUBackend == backend.NCCL || b.advised || c.Verb.Reduces() && !gpu.HasKernel(c.Type, c.Op) {
		return
	}
	b.advised = true
	gpus := map[uuid.UUID]bool{}
	for _, d := range b.descriptors {
		gpus[d.GPU] = true
	}
	if len(gpus) == len(b.descriptors) {
		c.GPU.WarnOnce(b.info.Logger, `the ranks have GPUs of their own, and their data goes through host memory; NCCL would be faster: import engine/nccl and set GPUBackend to "nccl"`,
			zap.String("comm", b.info.Name))
	}
}
