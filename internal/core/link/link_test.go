package link

import (
	"context"
	"math"
	"net"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/bootstrap"
	"github.com/lbcomm/lbcomm/internal/core/link/transport"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// A rank owns a Table, and has a channel to the other rank for contexts 1 and 2.
type rank struct {
	sync.Mutex
	table    *Table
	channels map[uint32]*recorder
}

// A recorder notes the tags of its frames. It returns their credit unless it holds them.
type recorder struct {
	Channel
	holds bool
	tags  []uint32
}

func (r *recorder) Receive(h *transport.Header) (bool, error) {
	size, tag := int(h.Len), h.Seq
	if !r.Messages.CanHold(size) {
		return false, ErrNoCredit
	}
	if _, whole := r.Payload(); !whole {
		return false, nil
	}
	r.Consume(size)
	r.tags = append(r.tags, tag)
	r.Messages.Hold(size)
	if !r.holds {
		r.Release(&r.Messages, size)
	}
	return true, nil
}

func (*recorder) Credited() {}

func (r *rank) ChannelFor(_ *Link, context uint32) *Channel {
	if c := r.channels[context]; c != nil {
		return &c.Channel
	}
	return nil
}

func (*rank) HasGone(int) bool           { return false }
func (*rank) Wake()                      {}
func (*rank) AcceptHealth(net.Conn, int) {}

type pair struct {
	*testing.T
	ctx  context.Context
	a, b *rank
}

func onBothTransports(t *testing.T, test func(p pair)) {
	for name, tcpOnly := range map[string]bool{"shm": false, "tcp": true} {
		t.Run(name, func(t *testing.T) {
			jobs, err := bootstrap.Local(2, bootstrap.Options{})
			require.NoError(t, err)
			var ranks [2]*rank
			for i, job := range jobs {
				r := &rank{channels: make(map[uint32]*recorder)}
				r.table = NewTable(job, r, zap.NewNop())
				defer r.table.Close()
				for context := uint32(1); context <= 2; context++ {
					c := new(recorder)
					c.Channel = NewChannel(r.table.To(1-i, tcpOnly), context, c)
					c.Remote, r.channels[context] = context, c
				}
				job.Serve(r.table.Accept)
				ranks[i] = r
			}
			test(pair{t, testkit.Context(t), ranks[0], ranks[1]})
			assert.Equal(t, name, ranks[0].channels[1].Link.Transport())
		})
	}
}

// until has both ranks read their links until done, which runs under both locks, holds.
func (p pair) until(done func() bool) {
	for finished := false; !finished; runtime.Gosched() {
		require.NoError(p, p.ctx.Err())
		p.a.Lock()
		p.b.Lock()
		for _, r := range []*rank{p.a, p.b} {
			r.table.Drain()
			r.table.Flush()
		}
		finished = done()
		p.b.Unlock()
		p.a.Unlock()
	}
}

var payload [transport.MaxPayload]byte

func (r *recorder) trySend(tag uint32, size int, more bool) bool {
	if !r.Messages.Admits(size) {
		return false
	}
	f := r.NewFrame(Eager, payload[:size])
	f.Seq, f.More = tag, more
	return r.Send(&r.Messages)
}

func TestRanksThatDialAtOnceGetOneLink(t *testing.T) {
	onBothTransports(t, func(p pair) {
		a, b := p.a.channels[1], p.b.channels[1]
		var sentByA, sentByB bool
		p.until(func() bool {
			sentByA, sentByB = sentByA || a.trySend(1, 8, false), sentByB || b.trySend(2, 8, false)
			return len(a.tags) == 1 && len(b.tags) == 1
		})
		assert.Equal(p, []uint32{2, 1}, slices.Concat(a.tags, b.tags))
		assert.Len(p, p.a.table.Open(), 1)
		assert.True(p, b.Link.HasReceived(p.a.table.FramesSent(1)))
	})
}

func TestChannelWithoutCreditBlocksNoOther(t *testing.T) {
	onBothTransports(t, func(p pair) {
		out, in := p.a.channels[1], p.b.channels[1]
		in.holds = true
		const fit = WindowSize / (transport.MaxPayload + frameCost)
		p.until(func() bool {
			out.trySend(0, transport.MaxPayload, false)
			return len(in.tags) == fit
		})
		assert.False(p, out.Messages.Admits(0))
		p.until(func() bool { return p.a.channels[2].trySend(7, transport.MaxPayload, false) })
		p.until(func() bool { return len(p.b.channels[2].tags) == 1 })

		p.until(func() bool {
			for range fit {
				in.Release(&in.Messages, transport.MaxPayload)
			}
			return true
		})
		p.until(func() bool { return out.Messages.Admits(transport.MaxPayload) })
	})
}

func TestFramesKeepTheirOrderWhenCoalescedAndCreditWraps(t *testing.T) {
	onBothTransports(t, func(p pair) {
		out, in := p.a.channels[1], p.b.channels[1]
		const nearWrap = math.MaxUint32 - WindowSize
		out.Messages = Window{sent: nearWrap, acked: nearWrap, consumed: nearWrap, told: nearWrap}
		in.Messages = out.Messages
		sizes := []int{0, 5, 1000, 16 << 10, 16<<10 + 1, 9000, 200_000, 3}
		var sent []uint32
		p.until(func() bool {
			for n := len(sent); n < 400 && out.trySend(uint32(n), sizes[n%len(sizes)], n%13 > 0); n++ {
				sent = append(sent, uint32(n))
			}
			p.a.table.Uncork()
			return len(in.tags) == 400
		})
		assert.Equal(p, sent, in.tags)
		assert.Equal(p, out.Traffic.BytesSent, in.Traffic.BytesReceived)
	})
}

func TestFramesOfAStoppedOrUnknownChannelAreDiscarded(t *testing.T) {
	onBothTransports(t, func(p pair) {
		p.b.channels[1].Stop()
		p.until(func() bool { return p.a.channels[1].trySend(1, 8, false) })
		p.a.channels[1].Remote = 9
		p.until(func() bool { return p.a.channels[1].trySend(2, 8, false) })
		p.until(func() bool { return p.a.channels[2].trySend(3, 8, false) })
		p.until(func() bool { return len(p.b.channels[2].tags) == 1 })
		assert.Empty(p, p.b.channels[1].tags)
	})
}

func TestPeerThatIgnoresCreditLosesItsLink(t *testing.T) {
	onBothTransports(t, func(p pair) {
		out, in := p.a.channels[1], p.b.channels[1]
		in.holds = true
		p.until(func() bool {
			out.NewFrame(Eager, payload[:])
			out.Send(nil)
			return in.Link.Err() != nil
		})
		assert.ErrorIs(p, in.Link.Err(), ErrNoCredit)
		assert.Contains(p, p.b.table.Broken(0), "broke the protocol")
	})
}
