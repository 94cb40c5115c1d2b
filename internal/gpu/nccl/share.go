package nccl

import (
	"cmp"
	"context"
	"sync"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/libnccl"
)

// commKey is equal for the calls of a rank that can use one NCCL communicator.
type commKey struct {
	gpu     *gpu.Context
	members uint64
	rank    int
}

func hashMembers(members ...call.Member) (h uint64) {
	for _, m := range members {
		h = call.MixString(call.Mix(h, uint64(m.World)), string(m.Process[:]))
	}
	return h
}

// A sharedComm is the ncclComm that a rank's communicators use among one list of ranks. They
// can share it because the rank makes one NCCL call at a time.
//
// A failure on any of them aborts the ncclComm, and so does closing the last. So before each
// call the ranks compare the ids of their ncclComms, and make a new one unless all are equal.
//
// ncclCommSplit can share resources between different lists too. But such communicators
// share one abort flag, so that closing or failing one would end the calls of all.
type sharedComm struct {
	users int       // guarded by sharedMu
	comm  *ncclComm // nil if there is none; guarded by the rank's lock
}

var (
	sharedMu    sync.Mutex
	sharedComms = map[commKey]*sharedComm{}
)

// share returns the sharedComm for key. The caller holds the rank's lock.
func (b *ncclBackend) share(key commKey) *sharedComm {
	if s := b.comms[key]; s != nil {
		return s
	}
	sharedMu.Lock()
	defer sharedMu.Unlock()
	s := sharedComms[key]
	if s == nil {
		s = new(sharedComm)
		sharedComms[key] = s
	}
	s.users++
	b.comms[key] = s
	return s
}

// release ends a communicator's use of s, and reports whether it was the last.
func (s *sharedComm) release(key commKey) (last bool) {
	sharedMu.Lock()
	defer sharedMu.Unlock()
	s.users--
	if s.users == 0 {
		delete(sharedComms, key)
	}
	return s.users == 0
}

// id is equal on the ranks that have the same ncclComm, and 0 without one.
func (s *sharedComm) id() uint64 {
	if s.comm == nil {
		return 0
	}
	return s.comm.id
}

// discard aborts the ncclComm, which ends its kernels.
func (s *sharedComm) discard() error {
	n := s.comm
	if n == nil {
		return nil
	}
	s.comm = nil
	return abort(n)
}

// replace joins a new ncclComm.
func (s *sharedComm) replace(ctx context.Context, library libnccl.Library, key commKey, id libnccl.ID, ranks int) error {
	if err := s.discard(); err != nil {
		return err
	}
	s.comm = newComm(key.gpu, id)
	return s.comm.join(ctx, library, id, key.rank, ranks)
}

// finish follows every call for which the peers may have launched. After a failure the ncclComm
// may hold their data, and kernels of this rank may wait for them.
func (s *sharedComm) finish(c *gpu.Context, stream driver.Stream, outcome error) error {
	if outcome == nil {
		return nil
	}
	return c.Finish(stream, cmp.Or(outcome, s.discard()))
}
