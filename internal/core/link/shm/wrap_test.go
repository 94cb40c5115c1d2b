package shm

import (
	"bytes"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/core/link/transport"
)

func TestRingCountersWrap(t *testing.T) {
	for _, start := range []uint32{math.MaxInt32 - 100, math.MaxUint32 - 100} {
		sender, seg := NewSender(func() {}, zap.NewNop()), new(segment)
		out, in := sender.newLink(seg, true), sender.newLink(seg, false)
		out.pool, in.peerSlots = sender.heap, sender.heap.slots
		out.sent, out.reclaimed, in.received = start, start, start
		out.out.consumed.Store(start)

		payload := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, []int{8, MaxInline, 2 * MaxInline}[i%3]) }
		for sent, received := 0, 0; received < 200; received++ {
			for ; ; sent++ { // keeps the ring full
				f := transport.Frame{Payload: payload(sent), Content: uint64(sent + 1)}
				if f.Len = uint32(len(f.Payload)); !out.Send(&f) {
					break
				}
			}
			require.False(t, out.HasRead(out.sent))
			if received%3 == 0 { // the last frame was a bulk one, as zero-copy sends are
				require.True(t, out.HasRead(in.received))
			}
			require.NotNil(t, in.Peek())
			got, _ := in.Payload()
			require.Equal(t, payload(received), got)
			in.Next()
		}
	}
}
