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

// linkKey is equal for the calls of a rank that can use one NCCL communicator.
type linkKey struct {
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

// A sharedLink is the link that a rank's communicators use among one list of ranks. They
// can share it because the rank makes one NCCL call at a time.
//
// A failure on any of them aborts the link, and so does closing the last. So before each
// call the ranks compare the ids of their links, and make a new one unless all are equal.
//
// ncclCommSplit can share resources between different lists too. But such communicators
// share one abort flag, so that closing or failing one would end the calls of all.
type sharedLink struct {
	users int   // guarded by sharedMu
	link  *link // nil if there is none; guarded by the rank's lock
}

var (
	sharedMu    sync.Mutex
	sharedLinks = map[linkKey]*sharedLink{}
)

// share returns the sharedLink for key. The caller holds the rank's lock.
func (c *communicator) share(key linkKey) *sharedLink {
	if s := c.links[key]; s != nil {
		return s
	}
	sharedMu.Lock()
	defer sharedMu.Unlock()
	s := sharedLinks[key]
	if s == nil {
		s = new(sharedLink)
		sharedLinks[key] = s
	}
	s.users++
	c.links[key] = s
	return s
}

// release ends a communicator's use of s, and reports whether it was the last.
func (s *sharedLink) release(key linkKey) (last bool) {
	sharedMu.Lock()
	defer sharedMu.Unlock()
	s.users--
	if s.users == 0 {
		delete(sharedLinks, key)
	}
	return s.users == 0
}

// id is equal on the ranks that have the same link, and 0 without one.
func (s *sharedLink) id() uint64 {
	if s.link == nil {
		return 0
	}
	return s.link.id
}

// discard aborts the link, which ends its kernels.
func (s *sharedLink) discard() error {
	l := s.link
	if l == nil {
		return nil
	}
	s.link = nil
	return abort(l)
}

// replace joins a new link.
func (s *sharedLink) replace(ctx context.Context, library libnccl.Library, key linkKey, id libnccl.ID, ranks int) error {
	if err := s.discard(); err != nil {
		return err
	}
	s.link = newLink(key.gpu, id)
	return s.link.join(ctx, library, id, key.rank, ranks)
}

// finish follows every call for which the peers may have launched. After a failure the link
// may hold their data, and kernels of this rank may wait for them.
func (s *sharedLink) finish(c *gpu.Context, stream driver.Stream, outcome error) error {
	if outcome == nil {
		return nil
	}
	return c.Finish(stream, cmp.Or(outcome, s.discard()))
}
