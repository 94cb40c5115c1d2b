package nccl

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/libnccl"
)

func (b *ncclBackend) Collective(ctx context.Context, slot backend.Slot, k *gpu.Call) error {
	if k.Verb.Reduces() && !gpu.HasKernel(k.Type, k.Op) {
		return b.builtin.Collective(ctx, slot, k)
	}
	if k.Longest == 0 {
		return gpu.Barrier(ctx, slot)
	}
	p := &plan{Call: k}
	switch {
	case !k.Verb.Reduces():
		p.move()
	case b.reducesItself(k):
		p.reduce()
	default:
		// The memory comes first: allocating may wait for a kernel that waits for this rank.
		return k.GPU.WithScratch(k.Layout.Ranks*p.pitch(), func(rows gpu.Buffer) error {
			p.reduceByKernel(rows)
			return b.run(ctx, slot, p)
		})
	}
	return b.run(ctx, slot, p)
}

// reducesItself reports whether NCCL's own reduction keeps the number rules.
func (b *ncclBackend) reducesItself(k *gpu.Call) bool {
	t := gpu.Component(k.Type)
	switch {
	case k.Verb == call.ReduceScatterV:
		return false
	case t.IsInteger():
		return libnccl.Reduces(t, k.Op)
	default:
		return !b.info.Reproducible && (k.Op == elem.Sum || k.Op == elem.Avg) && libnccl.Reduces(t, elem.Sum)
	}
}

// run tries until all ranks get their locks at once. If one is busy, the others give theirs
// up again, as its call may need them.
func (b *ncclBackend) run(ctx context.Context, slot backend.Slot, p *plan) error {
	const shortestPause, longestPause = 50 * time.Microsecond, 2 * time.Millisecond
	ctx, stop := gpu.Either(ctx, p.Alive)
	defer stop()
	for pause := shortestPause; ; pause = min(2*pause, longestPause) {
		// Nobody may hold its lock while it waits for a late rank.
		if err := gpu.Barrier(ctx, slot); err != nil {
			return err
		}
		if ran, err := b.try(ctx, slot, p); ran || err != nil {
			return err
		}
		if b.info.Rank == 0 { // so as not to stay in step with a rival
			time.Sleep(rand.N(pause))
		}
	}
}

func (b *ncclBackend) try(ctx context.Context, slot backend.Slot, p *plan) (ran bool, err error) {
	locked, err := b.lock.tryLock(ctx)
	if err != nil {
		return false, err
	}
	if !locked {
		_, _, err := agree(ctx, slot, false, 0)
		return false, err
	}
	defer b.lock.unlock()
	key := commKey{p.GPU, b.members, b.info.Rank}
	s := b.share(key)
	defer func() { err = s.finish(p.GPU, p.Stream, err) }()
	allLocked, same, err := agree(ctx, slot, true, s.id())
	if err != nil || !allLocked {
		return false, err
	}
	if !same {
		if err := b.connect(ctx, slot, key, s); err != nil {
			return false, err
		}
	}
	if err := s.comm.run(ctx, p.Stream, p.steps); err != nil {
		return false, err
	}
	// A kernel can end before its data has left the host. Until all ranks have theirs, neither
	// Close nor the failure of another communicator that shares s may abort it.
	return true, gpu.Barrier(ctx, slot)
}

// agree reports whether all ranks have their locks, and whether all have the same ncclComm.
func agree(ctx context.Context, slot backend.Slot, locked bool, id uint64) (allLocked, same bool, _ error) {
	least := []uint64{0, id, ^id}
	if locked {
		least[0] = 1
	}
	_, err := slot.Run(ctx, call.Spec{Verb: call.AllReduce, Type: elem.Uint64, Op: elem.Min, Dst: elem.Bytes(least), Src: elem.Bytes(least)})
	return least[0] == 1, least[1] != 0 && least[1] == ^least[2], err
}

func (b *ncclBackend) connect(ctx context.Context, slot backend.Slot, key commKey, s *sharedComm) (err error) {
	var id libnccl.ID
	if key.rank == 0 {
		if id, err = newID(b.library, key.gpu); err != nil {
			return err
		}
	}
	if _, err := slot.Run(ctx, call.Spec{Verb: call.Broadcast, Type: elem.Uint8, Dst: gpu.BytesOf(&id)}); err != nil {
		return err
	}
	return s.replace(ctx, b.library, key, id, len(b.info.Members))
}
