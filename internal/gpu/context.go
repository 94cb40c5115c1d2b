// Package gpu is a GPU as the ranks of one process share it: its memory, the kernels that
// move and reduce data, and access to other ranks' buffers. It also says what a back end
// for device memory is. Package runtime builds streams on it, and packages route and nccl
// are the back ends.
package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/ipc"
	"github.com/lbcomm/lbcomm/internal/gpu/pack"
	"github.com/lbcomm/lbcomm/internal/gpu/update"
)

// Context is a GPU as one process sees it. All ranks of the process share it.
type Context struct {
	driver.Context
	Pack   *pack.Module
	Update *update.Module

	key      contextKey
	id       uuid.UUID // equal for ranks that use the same Context
	users    int       // guarded by contextsMu
	kernels  kernels
	matrix   kernelSet[MatrixKernel]
	reduce   kernelSet[ReduceKernel]
	service  driver.Stream  // for work that belongs to no user's stream
	cleanups []func() error // undo what open has done

	streams streams
	memory  memory
	frees   frees
	scratch Pool
	staging stagingPool
	blas    handles[driver.BLAS]
	solvers handles[driver.Solver]

	exporter *ipc.Exporter
	mappings *ipc.Cache
	peers    peers

	warnedMu sync.Mutex // guards warned
	warned   []string   // the texts of WarnOnce
}

type contextKey struct {
	driver  driver.Driver
	ordinal int
}

var (
	contextsMu   sync.Mutex
	contexts     = map[contextKey]*Context{}
	contextsByID sync.Map // of uuid.UUID to *Context
)

// Open returns the process's Context for a GPU. Each Open needs one Release.
func Open(d driver.Driver, ordinal int) (*Context, error) {
	// This comes before contextsMu, which a call that blocks allocations may need.
	return changeMemoryFor(func() (*Context, error) { return openOrRetain(contextKey{d, ordinal}) })
}

func openOrRetain(key contextKey) (*Context, error) {
	contextsMu.Lock()
	defer contextsMu.Unlock()
	if c := contexts[key]; c != nil {
		c.users++
		return c, nil
	}
	c := &Context{key: key, id: uuid.New(), users: 1}
	if err := c.open(); err != nil {
		return nil, errors.Join(err, c.cleanUp())
	}
	contexts[key] = c
	contextsByID.Store(c.id, c)
	return c, nil
}

func (c *Context) open() (err error) {
	undo := func(f func() error) { c.cleanups = append(c.cleanups, f) }
	opened, err := c.key.driver.Open(c.key.ordinal)
	if err != nil {
		return err
	}
	c.Context = exclusive{opened}
	undo(c.Close)
	undo(c.blas.close)
	undo(c.solvers.close)
	if err := c.kernels.load(c.Context); err != nil {
		return fmt.Errorf("loading the kernels, which need compute capability 7.0 and CUDA 11.7: %w", err)
	}
	undo(func() error { return c.CloseModule(c.kernels.module) })
	if err := c.matrix.load(c.Context, matrixPTX, MatrixKernels()); err != nil {
		return err
	}
	undo(func() error { return c.CloseModule(c.matrix.module) })
	if err := c.reduce.load(c.Context, reducePTX, ReduceKernels()); err != nil {
		return err
	}
	undo(func() error { return c.CloseModule(c.reduce.module) })
	if c.Pack, err = pack.Load(c.Context); err != nil {
		return err
	}
	undo(c.Pack.Close)
	if c.Update, err = update.Load(c.Context); err != nil {
		return err
	}
	undo(c.Update.Close)
	if c.kernels.refusals, err = c.AllocPinned(4); err != nil {
		return err
	}
	undo(func() error { return c.FreePinned(c.kernels.refusals) })
	if c.service, err = c.NewStream(); err != nil {
		return err
	}
	undo(func() error { return c.CloseStream(c.service) })
	c.exporter, c.mappings = ipc.NewExporter(c.Context, c.id), ipc.NewCache(c.Context)
	return nil
}

func (c *Context) cleanUp() (err error) {
	for _, undo := range slices.Backward(c.cleanups) {
		err = errors.Join(err, undo())
	}
	return err
}

// Retain adds a user to an open Context.
func (c *Context) Retain() {
	contextsMu.Lock()
	defer contextsMu.Unlock()
	c.users++
}

// Release ends one use of the Context, and frees it after the last.
func (c *Context) Release() error {
	contextsMu.Lock()
	c.users--
	last := c.users == 0
	if last {
		delete(contexts, c.key)
		contextsByID.Delete(c.id)
	}
	contextsMu.Unlock()
	if !last {
		return nil
	}
	c.mappings.Close()
	err := errors.Join(c.scratch.Drain(), c.peers.close(), c.staging.close())
	c.AwaitFrees()
	c.exporter.Close() // what a frozen peer still has mapped is never freed
	return errors.Join(err, c.frees.finish(), c.Fence(), ChangeMemory(c.cleanUp))
}

// Visible returns how many GPUs the process sees.
func (c *Context) Visible() int {
	n, _ := c.key.driver.Count() // it has worked before
	return n
}

// WarnOnce logs a warning, unless it has logged the same text before.
func (c *Context) WarnOnce(log *zap.Logger, text string, fields ...zap.Field) {
	c.warnedMu.Lock()
	again := slices.Contains(c.warned, text)
	if !again {
		c.warned = append(c.warned, text)
	}
	c.warnedMu.Unlock()
	if !again {
		log.Warn(text, fields...)
	}
}

// Finish waits for work that was just queued on s with the given outcome. It
// takes no context: the work waits for nobody, and uses memory that the caller
// is about to hand back.
func (c *Context) Finish(s driver.Stream, queued error) error {
	return cmp.Or(queued, Poll(context.Background(), func() (bool, error) { return c.StreamDone(s) }))
}

// UploadAndWait copies Go memory to the device. The driver may read it until s has passed
// the copy, and the garbage collector does not know of that.
func (c *Context) UploadAndWait(dst driver.Ptr, src []byte, s driver.Stream) error {
	defer runtime.KeepAlive(src)
	return c.Finish(s, c.Upload(dst, src, s))
}

// DownloadAndWait is UploadAndWait in the other direction.
func (c *Context) DownloadAndWait(dst []byte, src driver.Ptr, s driver.Stream) error {
	defer runtime.KeepAlive(dst)
	return c.Finish(s, c.Download(dst, src, s))
}
