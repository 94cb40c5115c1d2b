//go:build mpi

package mpi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/mpi/libmpi"
)

// Options are the back end's limits. All ranks must have the same, and zero means the default.
type Options struct {
	// MaxBytes is the most that one MPI call moves, as its counts are C ints.
	MaxBytes int
	// Grace is how long a rank whose communicator has failed stays for the agreements and
	// messages that it has begun. Only one that the peer will never answer takes so long.
	Grace time.Duration
	// NoSharedMemory has the ranks of one node agree by message, as those of several do.
	NoSharedMemory bool
}

// World opens jobs of all the launcher's ranks. It starts MPI if need be.
func (o Options) World() backend.Opener {
	return o.opener(func() (libmpi.Comm, error) {
		if err := start(); err != nil {
			return libmpi.Comm{}, err
		}
		return libmpi.World(), nil
	})
}

// Adopt opens jobs of the ranks of one of the program's own MPI communicators.
func (o Options) Adopt(handle int32) backend.Opener {
	return o.opener(func() (libmpi.Comm, error) {
		if !libmpi.Started() {
			return libmpi.Comm{}, errors.New("MPI has not been started: call MPI_Init_thread first, or use engine.Init")
		}
		libmpi.RepairHandlers()
		return libmpi.FromHandle(handle)
	})
}

func (o Options) opener(find func() (libmpi.Comm, error)) backend.Opener {
	o.MaxBytes, o.Grace = cmp.Or(o.MaxBytes, 1<<30), cmp.Or(o.Grace, time.Second)
	return func(ctx context.Context) (backend.Job, error) { return openJob(ctx, o, find) }
}

// process is this process's use of MPI.
var process struct {
	mu  sync.Mutex
	end func() error // set while MPI is this package's to finalise
}

// users counts open communicators, and set-up calls that have not returned. While there
// is none, MPI may be finalised.
var users struct {
	sync.Mutex
	count int
}

func addUsers(n int) (count int) {
	users.Lock()
	defer users.Unlock()
	users.count += n
	return users.count
}

// whileInUse makes a test safe to outlive its communicator: it passes once there is no user.
func whileInUse(test func() (bool, error)) func() (bool, error) {
	return func() (bool, error) {
		users.Lock()
		defer users.Unlock()
		if users.count == 0 {
			return true, nil
		}
		return test()
	}
}

// start starts MPI unless it runs. MPI wants to end on the thread that started
// it, so that thread is kept.
func start() error {
	process.mu.Lock()
	defer process.mu.Unlock()
	if libmpi.Started() {
		return nil
	}
	results, ending := make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread()
		err := libmpi.Init()
		results <- err
		if err == nil {
			<-ending
			results <- libmpi.Finalize()
		}
	}()
	if err := <-results; err != nil {
		return err
	}
	process.end = func() error {
		close(ending)
		return <-results
	}
	return nil
}

// Finalize ends MPI if World has started it.
func Finalize() error {
	if !libmpi.Started() || libmpi.Ended() {
		return nil
	}
	if n := addUsers(0); n > 0 {
		return fmt.Errorf("mpi.Finalize: %d communicators are open or still starting: close them first", n)
	}
	process.mu.Lock()
	defer process.mu.Unlock()
	end := process.end
	process.end = nil
	if end == nil {
		return nil
	}
	return end()
}

// setUp makes MPI calls that cannot be interrupted. If ctx ends first, it leaves
// them to run on.
func setUp[T any](ctx context.Context, calls func() (T, error)) (T, error) {
	var result, none T
	ended := make(chan error, 1)
	addUsers(1)
	go func() {
		var err error
		result, err = calls()
		addUsers(-1)
		ended <- err
	}()
	select {
	case err := <-ended:
		return result, err
	case <-ctx.Done():
		return none, fmt.Errorf("MPI is still waiting for other ranks, and cannot say which: %w", ctx.Err())
	}
}
