// Package nccl is the back end that has the site's NCCL carry device memory. Package
// engine/nccl registers it, and says which rules it keeps.
package nccl

import (
	"context"
	"errors"
	"sync"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/libnccl"
	"github.com/lbcomm/lbcomm/internal/gpu/route"
)

// ncclBackend is the gpu.Backend of one communicator.
type ncclBackend struct {
	library libnccl.Library
	info    *call.Info
	builtin gpu.Backend // for the reductions that only the host can compute
	lock    rankLock
	members uint64                  // a hash of all, in order
	comms   map[commKey]*sharedComm // those that it has used; guarded by lock
}

// Opener returns the opener of the back end on an NCCL.
func Opener(library libnccl.Library) gpu.Opener {
	return func(info *call.Info) (gpu.Backend, error) { return open(library, info) }
}

func open(library libnccl.Library, info *call.Info) (gpu.Backend, error) {
	if err := library.Load(); err != nil {
		return nil, err
	}
	builtin, err := route.Open(info)
	if err != nil {
		return nil, err
	}
	return &ncclBackend{
		library: library, info: info, builtin: builtin, lock: lockOf(info.Members[info.Rank].World),
		members: hashMembers(info.Members...), comms: map[commKey]*sharedComm{},
	}, nil
}

// Close needs no peer: every call has ended with word that its data arrived.
func (b *ncclBackend) Close() error {
	var unused []*ncclComm
	for key, s := range b.comms {
		if s.release(key) && s.comm != nil {
			unused = append(unused, s.comm)
		}
	}
	return errors.Join(b.builtin.Close(), retire(unused))
}

// rankLock lets a rank make one NCCL call at a time, since NCCL's kernels wait for their
// peers, and two that run at once can deadlock. It is a channel so that a wait can be cancelled.
type rankLock chan struct{}

var rankLocks sync.Map // of a world rank to its rankLock

func lockOf(worldRank int) rankLock {
	l, _ := rankLocks.LoadOrStore(worldRank, make(rankLock, 1))
	return l.(rankLock)
}

func (l rankLock) lock(ctx context.Context) error {
	select {
	case l <- struct{}{}:
		return l.blockAllocations(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l rankLock) tryLock(ctx context.Context) (locked bool, _ error) {
	select {
	case l <- struct{}{}:
		err := l.blockAllocations(ctx)
		return err == nil, err
	default:
		return false, nil
	}
}

// blockAllocations completes the locking, or undoes it.
func (l rankLock) blockAllocations(ctx context.Context) error {
	err := gpu.BlockAllocations(ctx)
	if err != nil {
		<-l
	}
	return err
}

func (l rankLock) unlock() {
	gpu.UnblockAllocations()
	<-l
}
