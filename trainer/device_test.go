package trainer_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer"
)

// unused renames Space, which is also a method of an arena.
type unused = device.Space

// arena stands in for a stream. Its addresses are offsets into one block, and its
// work is done at once.
type arena struct {
	unused // nil; it supplies the methods that gradient sync does not call

	block      []byte
	used, live int
}

func (a *arena) Space() (device.Space, error)         { return a, nil }
func (a *arena) SharesMemory(other device.Space) bool { return other == a }
func (a *arena) Wait(device.Space) error              { return nil }

func newArena(t *testing.T) matrix.Stream {
	a := &arena{block: make([]byte, 1<<20), used: 16}
	t.Cleanup(func() { assert.Zero(t, a.live, "bytes left on the device") })
	return a
}

func (a *arena) at(m device.Memory) device.Memory { return device.HostMemory(a.block[m.Addr:][:m.Len]) }

func (a *arena) view(v device.View) device.View {
	v.Memory = a.at(v.Memory)
	return v
}

func (a *arena) Alloc(n int) (device.Memory, error) {
	if a.used+n > len(a.block) {
		return device.Memory{}, errors.New("the arena is full")
	}
	m := device.Memory{Addr: uintptr(a.used), Len: n}
	a.used, a.live = a.used+n&^15+16, a.live+n
	return m, nil
}

func (a *arena) Free(m device.Memory) error      { a.live -= m.Len; return nil }
func (a *arena) Sync(context.Context) error      { return nil }
func (a *arena) Join(context.Context) error      { return nil }
func (a *arena) Skipped() (int, error)           { return 0, nil }
func (a *arena) Dismiss(error) bool              { return false }
func (a *arena) Open() context.Context           { return context.Background() }
func (a *arena) Handle() uintptr                 { return 0 }
func (a *arena) Fork() (device.Fork, error)      { return a, nil }
func (a *arena) Zero(m device.Memory) error      { return device.Host.Zero(a.at(m)) }
func (a *arena) Copy(dst, src device.View) error { return device.Host.Copy(a.view(dst), a.view(src)) }
func (a *arena) Upload(dst device.Memory, src []byte) error {
	return device.Host.Upload(a.at(dst), src)
}

func (a *arena) Download(ctx context.Context, dst []byte, src device.Memory) error {
	return device.Host.Download(ctx, dst, a.at(src))
}

func (a *arena) Apply(f device.Formula, dst, x, y device.View) error {
	return device.Host.Apply(f, a.view(dst), a.view(x), a.view(y))
}

func (a *arena) ScaleAll(dst []device.View, alpha float64, src []device.View) (err error) {
	for i := range dst {
		err = errors.Join(err, device.Host.ScaleAll([]device.View{a.view(dst[i])}, alpha, []device.View{a.view(src[i])}))
	}
	return err
}

func (a *arena) Run(ctx context.Context, on *comm.Comm, c device.Call, status *call.Status) error {
	c.Spec.Device = false
	return device.Host.Run(ctx, on, device.NewCall(device.Host, c.Spec, a.at(c.Dst), a.at(c.Src)), status)
}

func TestWeightedMeanOnADevice(t *testing.T) {
	for _, cfg := range configs {
		t.Run(fmt.Sprintf("%+v", cfg), func(t *testing.T) { checkWeightedMean(t, newArena, cfg) })
	}
}

func TestGradientsShareOnePlace(t *testing.T) {
	run(t, 1, func(ctx context.Context, c *engine.Comm) error {
		onDevice, err := matrix.NewDenseOn[float32](newArena(t), 1, 1)
		if err != nil {
			return err
		}
		_, err = trainer.NewSynchronizer(ctx, c, append(zeros([2]int{1, 1}), onDevice), trainer.SyncConfig{})
		assertError(t, err, engine.ErrInvalid, "gradients 0 and 1 are in different places", 0)
		return onDevice.Free()
	})
}

func TestNoRoomOnOneRankFailsAll(t *testing.T) {
	run(t, 2, func(ctx context.Context, c *engine.Comm) error {
		stream := newArena(t)
		grad, err := matrix.NewDenseOn[float32](stream, 100, 100)
		if err != nil {
			return err
		}
		stream.(*arena).used += c.Rank() << 20
		s, err := trainer.NewSynchronizer(ctx, c, []*dense{grad}, trainer.SyncConfig{})
		if err == nil {
			_, err = s.Begin(ctx, 1)
			assert.NoError(t, s.Close())
		}
		assert.ErrorContains(t, err, "the arena is full")
		return grad.Free()
	})
}

func TestFreedGradientIsInvalidOnAllRanks(t *testing.T) {
	run(t, 2, func(ctx context.Context, c *engine.Comm) error {
		grad, err := matrix.NewDenseOn[float32](newArena(t), 2, 2)
		if err != nil {
			return err
		}
		s, err := trainer.NewSynchronizer(ctx, c, []*dense{grad}, trainer.SyncConfig{})
		if err != nil {
			return err
		}
		_, err = s.Begin(ctx, 1)
		err = errors.Join(err, c.Barrier(ctx))
		if c.Rank() == 1 {
			err = errors.Join(err, grad.Free())
		}
		assertError(t, s.Wait(), engine.ErrInvalid, "freed", 1)
		return errors.Join(err, s.Close(), grad.Free())
	})
}
