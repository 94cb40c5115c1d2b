package lbcomm_test

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
)

func TestNamesakesAreAMismatch(t *testing.T) {
	type Labels []int32
	sent := Labels{1}
	run(t, 2, func(r rank) {
		type Labels []float32
		var got Labels
		if r.me == 0 {
			_ = lbcomm.Broadcast(r.ctx, r.World(), &sent, 0) // a rank that only sends may not learn of it
		} else {
			r.blamed(lbcomm.Broadcast(r.ctx, r.World(), &got, 0), engine.ErrMismatch)
			assert.Nil(r, got)
		}
		r.meet()
	})
}

func TestMatricesTravelWithinValues(t *testing.T) {
	run(t, 2, func(r rank) {
		var model map[string]*matrix.Dense[float32]
		if r.me == 0 {
			model = map[string]*matrix.Dense[float32]{
				"view":  matrix.NewDense(2, 3, []float32{1, 2, 3, 4, 5, 6}).Slice(0, 2, 1, 3),
				"empty": matrix.NewDense[float32](0, 4, nil),
				"none":  nil,
			}
		}
		require.NoError(r, lbcomm.Broadcast(r.ctx, r.World(), &model, 0))
		if r.me == 1 {
			assert.Equal(r, map[string]*matrix.Dense[float32]{
				"view": matrix.NewDense(2, 2, []float32{2, 3, 5, 6}), "empty": matrix.NewDense[float32](0, 4, nil), "none": nil,
			}, model)
		}
	})
}

// A hook's marshalers run what hooks holds under its ID.
type (
	hook      struct{ ID byte }
	hookFuncs struct{ marshal, unmarshal func() }
)

var (
	hooks    sync.Map
	lastHook atomic.Uint32
)

func newHook(f hookFuncs) hook {
	h := hook{byte(lastHook.Add(1)%255 + 1)}
	hooks.Store(h.ID, f)
	return h
}

func (h hook) funcs() hookFuncs {
	f, _ := hooks.Load(h.ID)
	return f.(hookFuncs)
}

func (h hook) MarshalBinary() ([]byte, error) {
	if f := h.funcs().marshal; f != nil {
		f()
	}
	return []byte{h.ID}, nil
}

func (h *hook) UnmarshalBinary(data []byte) error {
	h.ID = data[0]
	if f := h.funcs().unmarshal; f != nil {
		f()
	}
	return nil
}

// Were the communicator left sound, the peer would take the next value for this one.
func TestAMarshalerThatDoesNotReturnFailsTheCommunicator(t *testing.T) {
	boom := func() { panic("boom") }
	for name, c := range map[string]struct {
		hookFuncs
		culprit int
	}{
		"panic in marshal":    {hookFuncs{marshal: boom}, 0},
		"Goexit in marshal":   {hookFuncs{marshal: runtime.Goexit}, 0},
		"panic in unmarshal":  {hookFuncs{unmarshal: boom}, 1},
		"Goexit in unmarshal": {hookFuncs{unmarshal: runtime.Goexit}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			bad, good := newHook(c.hookFuncs), newHook(hookFuncs{})
			run(t, 2, func(r rank) {
				r.meet()
				var caller sync.WaitGroup
				caller.Go(func() {
					defer func() { _ = recover() }()
					_ = lbcomm.Broadcast(r.ctx, r.World(), new(bad), 0)
				})
				caller.Wait()
				assert.Equal(r, []int{c.culprit}, r.blamed(errOf(lbcomm.AllGather(r.ctx, r.World(), good)), engine.ErrAborted))
				r.meet()
			})
		})
	}
}

// The first of three marshalers lasts until the call is over, and no other may run.
func TestCodingEndsWithTheCall(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		culprit int
		timeout time.Duration
	}{
		"deadline while encoding": {0, 0}, "timeout while encoding": {0, 200 * time.Millisecond},
		"deadline while decoding": {1, 0}, "timeout while decoding": {1, 200 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var calls atomic.Int32
			var last hook
			run(t, 2, func(r rank) {
				comm, err := r.World().Dup(r.ctx, engine.WithTimeout(c.timeout))
				require.NoError(r, err)
				ctx := r.ctx
				if r.me == c.culprit {
					var pass func()
					ctx, pass = testkit.DeadlineOnDemand()
					outlast := func() {
						calls.Add(1)
						if c.timeout == 0 {
							pass()
						}
						for c.timeout > 0 && comm.Err() == nil && r.ctx.Err() == nil {
							time.Sleep(time.Millisecond)
						}
					}
					last = newHook([]hookFuncs{{marshal: outlast}, {unmarshal: outlast}}[r.me])
				}
				r.meet()
				err = lbcomm.Broadcast(ctx, comm, &[]hook{last, last, last}, 0)
				if r.me == 1 || c.culprit == 0 {
					blamed := r.blamed(err, context.DeadlineExceeded)
					if c.timeout == 0 { // a timeout may also find the other rank stalled
						assert.Equal(r, []int{c.culprit}, blamed)
					}
				}
				r.meet()
			})
			assert.LessOrEqual(t, calls.Load(), int32(1))
		})
	}
}
