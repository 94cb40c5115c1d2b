package lbcomm_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// checkMessage sends a value of so many bytes from rank 0 to rank 1, whose variable holds old.
func checkMessage[V any](r rank, v, old V, size int64) {
	r.ResetStats()
	if r.me == 0 {
		require.NoError(r, lbcomm.Send(r.ctx, r.World(), v, 1, 7))
		assert.Equal(r, size, r.Stats().Ops["send"].BytesSent)
		return
	}
	status, err := lbcomm.Recv(r.ctx, r.World(), &old, 0, engine.AnyTag)
	require.NoError(r, err)
	assert.Equal(r, engine.Status{Source: 0, Tag: 7, Count: 1}, status)
	assert.Equal(r, v, old)
	assert.Equal(r, size, r.Stats().Ops["recv"].BytesReceived)
}

func TestMessagesOfEveryKindOfValue(t *testing.T) {
	run(t, 2, func(r rank) {
		checkMessage(r, 2i, 1, 16)
		checkMessage(r, engine.ToFloat16(3), engine.Float16{}, 2)
		checkMessage(r, false, true, 1)
		checkMessage(r, struct{}{}, struct{}{}, 0)
		checkMessage(r, map[int8]bool{1: true}, map[int8]bool{2: true}, 10)
		checkMessage(r, make([]float32, 1<<18), nil, 8+1<<20)
	})
}

func TestBadMessagesFailOnlyThemselves(t *testing.T) {
	run(t, 2, func(r rank) {
		c, cycle := r.World(), &settings{}
		cycle.Parent = cycle
		for text, err := range map[string]error{
			"unexported":            lbcomm.Send(r.ctx, c, struct{ n int }{1}, 0, 0),
			"refers back":           lbcomm.Send(r.ctx, c, cycle, 0, 0),
			"destination is rank 2": lbcomm.Send(r.ctx, c, "", 2, 0),
			"tag is -8":             errOf(lbcomm.Recv(r.ctx, c, new(""), 0, -8)),
			"v is nil":              errOf(lbcomm.Recv[int](r.ctx, c, nil, 0, 0)),
			"communicator is nil":   errOf(lbcomm.Recv(r.ctx, nil, new(""), 0, 0)),
		} {
			r.blamed(err, engine.ErrInvalid)
			assert.ErrorContains(r, err, text)
		}
		r.blamed(lbcomm.Send(r.ctx, nil, make([]string, 5000), 0, 0), engine.ErrInvalid)
		ended, cancel := context.WithCancel(r.ctx)
		cancel()
		v := "old"
		r.blamed(errOf(lbcomm.Recv(ended, c, &v, engine.AnySource, 0)), context.Canceled)
		r.blamed(lbcomm.Send(ended, c, make([]string, 5000), 0, 0), context.Canceled)
		assert.Equal(r, "old", v)
		require.NoError(r, c.Barrier(r.ctx))
	})
}

type undecodable struct{ Version int }

func (undecodable) MarshalBinary() ([]byte, error) { return []byte{1}, nil }

func (*undecodable) UnmarshalBinary([]byte) error { return errors.New("no such version") }

func TestMessageThatCannotBeDecodedFailsTheCommunicator(t *testing.T) {
	run(t, 2, func(r rank) {
		var err error
		if r.me == 0 {
			err = errors.Join(lbcomm.Send(r.ctx, r.World(), []*undecodable{{1}}, 1, 0), r.World().Barrier(r.ctx))
		} else {
			_, err = lbcomm.Recv(r.ctx, r.World(), new([]*undecodable), 0, 0)
		}
		r.blamed(err, engine.ErrInvalid)
		assert.ErrorContains(r, err, "no such version")
		r.meet()
	})
}

type explosive struct{ Version int }

func (explosive) MarshalBinary() ([]byte, error) { return []byte{1}, nil }

func (*explosive) UnmarshalBinary([]byte) error { panic("in UnmarshalBinary") }

func TestUnmarshalerThatPanicsFailsTheCommunicator(t *testing.T) {
	run(t, 2, func(r rank) {
		if r.me == 0 {
			require.NoError(r, lbcomm.Send(r.ctx, r.World(), explosive{1}, 1, 0))
		} else {
			assert.Panics(r, func() { _, _ = lbcomm.Recv(r.ctx, r.World(), new(explosive), 0, 0) })
		}
		err := r.World().Barrier(r.ctx)
		assert.ErrorIs(r, err, engine.ErrAborted)
		assert.ErrorContains(r, err, "panicked")
		r.meet()
	})
}

// The buffers of long values are made without the engine's lock, so anything may happen meanwhile.
func TestLongValuesWhileTheirBuffersAreMade(t *testing.T) {
	long := func(tag int) string { return strings.Repeat(string(rune('a'+tag)), 1<<20+tag) }
	for _, aborts := range []bool{false, true} {
		run(t, 2, func(r rank) {
			c := r.World()
			var calls sync.WaitGroup
			for tag := range 3 {
				calls.Go(func() {
					var err error
					if r.me == 0 {
						err = lbcomm.Send(r.ctx, c, long(tag), 1, tag)
					} else {
						var got string
						_, err = lbcomm.Recv(r.ctx, c, &got, 0, tag)
						assert.True(r, err != nil || got == long(tag), "the value with tag %d", tag)
					}
					if !aborts {
						assert.NoError(r, err)
						return
					}
					assert.True(r, err == nil || errors.Is(err, engine.ErrAborted), "%v", err)
					c.Abort(assert.AnError)
				})
			}
			calls.Wait()
			r.meet()
		})
	}
}
