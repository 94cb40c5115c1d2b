package engine

import (
	"errors"
	"runtime"
	"sync"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/engine/internal/progress"
	"github.com/lbcomm/lbcomm/internal/call"
)

// resources is what a communicator holds until it closes. The member lists these
// and not the Comm, so that a Comm which the program has dropped becomes
// unreachable. A method that starts a call must therefore keep its Comm alive.
type resources struct {
	group  *progress.Group
	member *member

	// Guarded by member.mu.
	family      *family
	attachments map[any]call.Closer // nil once closed
	cleanup     runtime.Cleanup

	closing  sync.Once
	closeErr error
}

// close ends the group in the given way, and then the rest. It may be repeated.
func (r *resources) close(closeGroup func(*progress.Group) error) error {
	r.closing.Do(func() {
		r.closeErr = closeGroup(r.group)
		for _, attachment := range r.detach() {
			r.closeErr = errors.Join(r.closeErr, attachment.Close())
		}
		r.member.retire(r) // last, so that closing all waits for a Close under way
	})
	return r.closeErr
}

func (r *resources) detach() map[any]call.Closer {
	r.member.mu.Lock()
	defer r.member.mu.Unlock()
	r.cleanup.Stop()
	attachments := r.attachments
	r.attachments = nil
	return attachments
}

// collect closes a communicator that nobody can reach, once its requests have ended.
func (r *resources) collect() {
	go func() { // the runtime's cleanups must not block
		r.group.AwaitIdle()
		if err := r.close(r.drop); err != nil {
			r.member.config.Logger.Warn("closing a communicator that was dropped", zap.String("comm", r.group.Name), zap.Error(err))
		}
	}()
}

func (r *resources) drop(g *progress.Group) error {
	var owner uint32
	r.member.mu.Lock()
	if r.family != nil {
		owner = r.family.id
	}
	r.member.mu.Unlock()
	return g.Drop(owner)
}
