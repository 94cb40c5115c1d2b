package tcp

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/core/link/transport"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// eachStream runs a test on two linked ends of both kinds of stream. sleep waits
// for a wake-up from either end.
func eachStream(t *testing.T, test func(t *testing.T, a, b *Link, sleep func())) {
	type halfCloser struct{ *net.TCPConn } // Open gives it a pump, as it does TLS
	for name, wrap := range map[string]func(net.Conn) net.Conn{
		"socket": func(c net.Conn) net.Conn { return c },
		"pump":   func(c net.Conn) net.Conn { return halfCloser{c.(*net.TCPConn)} },
	} {
		t.Run(name, func(t *testing.T) {
			ctx, woken := testkit.Context(t), make(chan struct{}, 1)
			network := NewNetwork(func() {
				select {
				case woken <- struct{}{}:
				default:
				}
			})
			defer network.Close()
			var links []*Link
			for _, conn := range connectedPair(t) {
				l, err := network.Open(wrap(conn))
				require.NoError(t, err)
				defer l.Close()
				links = append(links, l)
			}
			test(t, links[0], links[1], func() {
				select {
				case <-woken:
				case <-ctx.Done():
					t.Fatal("a wake-up was lost")
				}
			})
		})
	}
}

func connectedPair(t *testing.T) []net.Conn {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	dialled, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	accepted, err := listener.Accept()
	require.NoError(t, err)
	return []net.Conn{dialled, accepted}
}

func TestSleeperIsWokenForEveryFrameAndForRoom(t *testing.T) {
	eachStream(t, func(t *testing.T, a, b *Link, sleep func()) {
		frames := randomFrames(1, 500)
		r := reader{link: b, random: rand.New(rand.NewPCG(1, 0)), want: frames}
		for len(r.want) > 0 {
			a.Arm()
			b.Arm()
			unsent, unread, held := len(frames), len(r.want), len(a.unsent)
			for a.Flush() && len(frames) > 0 && a.Send(&frames[0]) {
				frames = frames[1:]
			}
			if r.step(t); unsent == len(frames) && unread == len(r.want) && held == len(a.unsent) {
				sleep()
			}
		}
	})
}

// fill sends until the reader's silence holds the link back.
func fill(t *testing.T, l *Link) (frames int) {
	f := transport.Frame{Header: transport.Header{Len: transport.MaxPayload}, Payload: make([]byte, transport.MaxPayload)}
	for l.Send(&f) {
		frames++
		require.Less(t, frames, 1024, "nothing holds the sender back")
	}
	return frames
}

func TestShutdownDeliversAllThatWasSent(t *testing.T) {
	eachStream(t, func(t *testing.T, a, b *Link, _ func()) {
		ctx, sent, received := testkit.Context(t), fill(t, a), 0
		for b.Err() == nil {
			a.Shutdown()
			if b.Peek() == nil {
				pause(ctx, t)
			} else if _, whole := b.Payload(); whole {
				b.Next()
				received++
			}
		}
		assert.ErrorIs(t, b.Err(), io.EOF)
		assert.Equal(t, sent, received)
		for b.Shutdown(); !a.Shutdown(); {
			pause(ctx, t)
		}
	})
}

// The test ends by closing both links, which must not wait for the reader.
func TestShutdownIsUnfinishedWhileThePeerDoesNotRead(t *testing.T) {
	eachStream(t, func(t *testing.T, a, _ *Link, _ func()) {
		fill(t, a)
		assert.False(t, a.Shutdown())
	})
}

// A lateWriter returns from a Write that has succeeded only when something interrupts it.
type lateWriter struct {
	*net.TCPConn
	interrupted context.Context
	interrupt   func()
}

func (w lateWriter) Write(b []byte) (int, error) {
	n, err := w.TCPConn.Write(b)
	<-w.interrupted.Done()
	return n, err
}

func (w lateWriter) SetWriteDeadline(t time.Time) error {
	w.interrupt()
	return w.TCPConn.SetWriteDeadline(t)
}

func (w lateWriter) Close() error {
	w.interrupt()
	return w.TCPConn.Close()
}

func TestWhatThePeerHasReadCountsAsSentOnceTheLinkHasClosed(t *testing.T) {
	network, conns := NewNetwork(func() {}), connectedPair(t)
	defer network.Close()
	defer conns[1].Close()
	interrupted, interrupt := context.WithCancel(testkit.Context(t))
	defer interrupt()
	l, err := network.Open(lateWriter{conns[0].(*net.TCPConn), interrupted, interrupt})
	require.NoError(t, err)
	require.True(t, l.Send(&transport.Frame{Header: transport.Header{Len: 100}, Payload: make([]byte, 100)}))
	_, err = io.ReadFull(conns[1], make([]byte, l.Accepted()))
	require.NoError(t, err)

	l.Close()
	sent, _ := l.Progress()
	assert.Equal(t, l.Accepted(), sent)
}

func pause(ctx context.Context, t *testing.T) {
	require.NoError(t, ctx.Err())
	time.Sleep(100 * time.Microsecond)
}
