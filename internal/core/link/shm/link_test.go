package shm

import (
	"bytes"
	"io"
	"math"
	"net"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/core/link/transport"
	"github.com/lbcomm/lbcomm/internal/sys"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// An end is a rank with its wake-ups.
type end struct {
	*Sender
	woken chan struct{}
}

func newEnd(t *testing.T) end {
	woken := make(chan struct{}, 1)
	e := end{NewSender(func() {
		select {
		case woken <- struct{}{}:
		default:
		}
	}, zap.NewNop()), woken}
	t.Cleanup(e.Close)
	return e
}

func (e end) awaitWake(t *testing.T) {
	select {
	case <-e.woken:
	case <-testkit.Context(t).Done():
		t.Fatal("no wake-up came")
	}
}

type connector func(t *testing.T, from, to end) (out, in *Link)

// onHeapAndMapped runs a test with links as goroutine ranks and as processes make them.
func onHeapAndMapped(t *testing.T, test func(*testing.T, connector)) {
	open := func(t *testing.T, from, to end, dialled, accepted net.Conn) (out, in *Link) {
		for _, conn := range []net.Conn{dialled, accepted} {
			require.NoError(t, conn.SetDeadline(time.Now().Add(testkit.Deadline)))
		}
		opened := make(chan error)
		go func() {
			var err error
			in, err = to.Open(accepted, false)
			opened <- err
		}()
		out, err := from.Open(dialled, true)
		require.NoError(t, err)
		require.NoError(t, <-opened)
		t.Cleanup(out.Close)
		t.Cleanup(in.Close)
		return out, in
	}
	t.Run("heap", func(t *testing.T) {
		test(t, func(t *testing.T, from, to end) (out, in *Link) {
			dialled, accepted := net.Pipe()
			return open(t, from, to, dialled, accepted)
		})
	})
	t.Run("mapped", func(t *testing.T) {
		needSharedMemory(t)
		test(t, func(t *testing.T, from, to end) (out, in *Link) {
			listener, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
			require.NoError(t, err)
			defer listener.Close()
			dialled, err := net.Dial("unix", listener.Addr().String())
			require.NoError(t, err)
			accepted, err := listener.Accept()
			require.NoError(t, err)
			return open(t, from, to, dialled, accepted)
		})
	})
}

func needSharedMemory(t *testing.T) {
	if !sys.Available {
		t.Skip("this system has no anonymous shared memory")
	}
}

var lastContent atomic.Uint64

func frame(payload []byte) *transport.Frame {
	return &transport.Frame{Header: transport.Header{Len: uint32(len(payload)), Context: 7}, Payload: payload, Content: lastContent.Add(1)}
}

func filled(size, seed int) []byte { return bytes.Repeat([]byte{byte(seed), byte(size)}, size)[:size] }

func receive(t *testing.T, l *Link) []byte {
	h := l.Peek()
	require.NotNil(t, h, "%v", l.Err())
	got := make([]byte, h.Len)
	require.True(t, l.ReadInto(got))
	require.True(t, l.EndRead())
	l.Next()
	return got
}

func TestFramesArriveWholeAndInOrderAcrossTheCountersWrap(t *testing.T) {
	onHeapAndMapped(t, func(t *testing.T, connect connector) {
		out, in := connect(t, newEnd(t), newEnd(t))
		const start = math.MaxUint32 - 2*ringCells + 1
		out.sent, out.reclaimed, in.received = start, start, start
		in.in.consumed.Store(start)
		sizes := []int{0, 1, tinySize, tinySize + 1, MaxInline, MaxInline + 1, transport.MaxPayload}
		for seed := range ringCells { // so that each size comes to every cell
			for _, size := range sizes {
				require.True(t, out.Send(frame(filled(size, seed))))
			}
			for _, size := range sizes {
				require.True(t, bytes.Equal(filled(size, seed), receive(t, in)), "%d bytes in round %d", size, seed)
			}
			require.Nil(t, in.Peek())
		}
	})
}

func TestSleepersAreWoken(t *testing.T) {
	onHeapAndMapped(t, func(t *testing.T, connect connector) {
		writer, reader := newEnd(t), newEnd(t)
		out, in := connect(t, writer, reader)
		in.Arm()
		for range ringCells {
			require.True(t, out.Send(frame(nil)))
		}
		reader.awaitWake(t)

		require.False(t, out.Send(frame(nil)))
		out.Arm()
		for range ringCells / 4 {
			receive(t, in)
		}
		writer.awaitWake(t)
		require.True(t, out.Send(frame(nil)))
	})
}

func TestFramesOutliveTheirSender(t *testing.T) {
	onHeapAndMapped(t, func(t *testing.T, connect connector) {
		out, in := connect(t, newEnd(t), newEnd(t))
		require.True(t, out.Send(frame(filled(5000, 1))))
		require.True(t, out.Shutdown())
		require.Equal(t, filled(5000, 1), receive(t, in))
		require.Nil(t, in.Peek())
		require.ErrorIs(t, in.Err(), io.EOF)
	})
}

func TestAStalledPeerLeavesThePoolToTheOthers(t *testing.T) {
	onHeapAndMapped(t, func(t *testing.T, connect connector) {
		sender := newEnd(t)
		stalled, _ := connect(t, sender, newEnd(t))
		out, in := connect(t, sender, newEnd(t))
		for stalled.Send(frame(filled(5000, 0))) {
		}
		for seed := range 2 * poolSlots {
			require.True(t, out.Send(frame(filled(5000, seed))))
			require.Equal(t, filled(5000, seed), receive(t, in))
		}
		require.LessOrEqual(t, out.pool.used, linkSlots+warmSlots)
	})
}

func TestOnePayloadForSeveralPeersIsStagedOnce(t *testing.T) {
	onHeapAndMapped(t, func(t *testing.T, connect connector) {
		sender, shared := newEnd(t), frame(filled(5000, 1))
		first, firstIn := connect(t, sender, newEnd(t))
		second, secondIn := connect(t, sender, newEnd(t))
		require.True(t, first.Send(shared) && second.Send(shared))
		require.Equal(t, 1, first.pool.used)

		// The slot stays the second reader's, however often the first moves on.
		require.Equal(t, shared.Payload, receive(t, firstIn))
		for range 2 * warmSlots {
			require.True(t, first.Send(frame(filled(5000, 2))))
			receive(t, firstIn)
		}
		require.Equal(t, shared.Payload, receive(t, secondIn))
	})
}

func TestADistantReaderGetsOnlyWhatIsColdZeroCopy(t *testing.T) {
	needSharedMemory(t)
	onHeapAndMapped(t, func(t *testing.T, connect connector) {
		owner := newEnd(t)
		out, in := connect(t, owner, newEnd(t))
		out.distance.score = maxScore
		buffer, err := owner.Alloc(5000)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, owner.Free(buffer)) })
		for _, cold := range []bool{false, true} {
			f := frame(buffer)
			f.Hints = transport.Hints{ZeroCopy: true, Cold: cold}
			require.True(t, out.Send(f))
			_, zeroCopy := out.LastZeroCopy()
			require.Equal(t, cold, zeroCopy)
			receive(t, in)
		}
	})
}

func TestZeroCopySends(t *testing.T) {
	needSharedMemory(t)
	onHeapAndMapped(t, func(t *testing.T, connect connector) {
		owner := newEnd(t)
		out, in := connect(t, owner, newEnd(t))
		// The second allocation lies beyond what the reader mapped for the first.
		for _, size := range []int{5000, 3 * poolSize} {
			buffer, err := owner.Alloc(size)
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, owner.Free(buffer)) })
			f := frame(buffer[size-4000:])
			f.ZeroCopy = true
			require.True(t, out.Send(f))
			mark, zeroCopy := out.LastZeroCopy()
			require.True(t, zeroCopy)
			require.False(t, out.HasRead(mark))

			copy(f.Payload, filled(4000, 9)) // seen only if nothing was copied
			out.Revoke(f.Context + 1)
			require.Equal(t, filled(4000, 9), receive(t, in))
			require.True(t, out.HasRead(mark))

			require.True(t, out.Send(f))
			out.Revoke(f.Context)
			require.NotNil(t, in.Peek())
			require.False(t, in.EndRead())
			in.Next()
		}
	})
}
