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

// communicator is the NCCL side of one of ours. It implements gpu.Backend.
type communicator struct {
	library libnccl.Library
	info    *call.Info
	builtin gpu.Backend // for the reductions that only the host can compute
	lock    rankLock
	members uint64                  // a hash of all, in order
	links   map[linkKey]*sharedLink // those that it has used; guarded by lock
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
	return &communicator{
		library: library, info: info, builtin: builtin, lock: lockOf(info.Members[info.Rank].World),
		members: hashMembers(info.Members...), links: map[linkKey]*sharedLink{},
	}, nil
}

// Close needs no peer: every call has ended with word that its data arrived.
func (c *communicator) Close() error {
	var unused []*link
	for key, s := range c.links {
		if s.release(key) && s.link != nil {
			unused = append(unused, s.link)
		}
	}
	return errors.Join(c.builtin.Close(), abort(unused...))
}

// rankLock is a rank's right to use NCCL, which it holds by sending. NCCL's kernels wait
// for their peers, and two that run at once can deadlock.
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
