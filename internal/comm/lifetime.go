package comm

import (
	"errors"
	"io"
	"reflect"
	"runtime"
	"sync"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/core/progress"
)

// resources is what a communicator holds until it closes. The member lists these
// and not the Comm, so that a Comm which the program has dropped becomes
// unreachable. A method that starts a call must therefore keep its Comm alive.
type resources struct {
	group   *progress.Group
	member  *member
	backend backend.Host // nil for the built-in engine; set before any call runs

	// Guarded by member.mu.
	family      *Family
	attachments map[reflect.Type]io.Closer // nil once closed
	beforeClose func()                     // nil if there is none, or it has run
	role        Role
	barriers    [numRoles]int64 // by the role at the time
	cleanup     runtime.Cleanup

	closing  sync.Once
	closeErr error
}

// Attach returns c's value of type T, which create makes on first use. Its Close runs when
// c closes, after the calls have ended. On a nil or closed c it is never stored, so create
// must acquire nothing. A value that holds c keeps the garbage collector from closing it.
func Attach[T io.Closer](c *Comm, create func() T) T {
	if c.isNil() {
		return create()
	}
	c.member.mu.Lock()
	defer c.member.mu.Unlock()
	key := reflect.TypeFor[T]()
	value, ok := c.held.attachments[key].(T)
	if !ok {
		value = create()
		if c.held.attachments != nil {
			c.held.attachments[key] = value
		}
	}
	return value
}

// BeforeClose makes c's Close, and its family's, first call f, while calls on c still work.
// A concurrent Close does not wait for f. If f holds c, the garbage collector never closes c.
func (c *Comm) BeforeClose(f func()) {
	c.member.mu.Lock()
	defer c.member.mu.Unlock()
	c.held.beforeClose = f
}

func (r *resources) prepareToClose() {
	r.member.mu.Lock()
	f := r.beforeClose
	r.beforeClose = nil
	r.member.mu.Unlock()
	if f != nil {
		f()
	}
}

// close ends the group in the given way, and then the rest. It may be repeated.
func (r *resources) close(closeGroup func(*progress.Group) error) error {
	r.prepareToClose()
	r.closing.Do(func() {
		r.closeErr = closeGroup(r.group)
		for _, attachment := range r.detach() {
			r.closeErr = errors.Join(r.closeErr, attachment.Close())
		}
		if r.backend != nil {
			r.closeErr = errors.Join(r.closeErr, r.backend.Close())
		}
		r.member.retire(r) // last, so that closing all waits for a Close under way
	})
	return r.closeErr
}

func (r *resources) detach() map[reflect.Type]io.Closer {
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
