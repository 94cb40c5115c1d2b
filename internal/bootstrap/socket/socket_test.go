package socket

import (
	"context"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/bootstrap/handshake"
	"github.com/lbcomm/lbcomm/internal/settings"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func listen(t *testing.T) (net.Listener, Endpoint) {
	l, err := TCP(Loopback, 0).Listen()
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	return l, TCP(Loopback, Port(l))
}

func serve(t *testing.T, l net.Listener, limit time.Duration) {
	var group sync.WaitGroup
	gate := &Gate{
		Token: "secret", Logger: zap.NewNop(), HandshakeLimit: limit,
		Expected: func(handshake.Claim) bool { return true },
		Admit:    func(conn net.Conn, _ handshake.Claim) { conn.Close() },
	}
	gate.Serve(t.Context(), l, &group)
	t.Cleanup(func() {
		l.Close()
		group.Wait()
	})
}

const shortLimit = 50 * time.Millisecond

func TestSilentClientIsDropped(t *testing.T) {
	l, at := listen(t)
	serve(t, l, shortLimit)
	conn, err := net.Dial(at.Network, at.Address)
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(testkit.Deadline)))
	_, err = conn.Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.EOF)
}

// This is what a dialler sees when it wakes from being frozen in mid-handshake.
func TestHangUpAtTheLimitIsRedialled(t *testing.T) {
	l, at := listen(t)
	done := make(chan error)
	go func() {
		conn, err := dial(testkit.Context(t), at, "secret", handshake.Claim{}, shortLimit)
		if err == nil {
			conn.Close()
		}
		done <- err
	}()
	first, err := l.Accept()
	require.NoError(t, err)
	time.Sleep(shortLimit)
	first.Close()
	serve(t, l, 0)
	assert.NoError(t, <-done)
}

func TestPromptHangUpIsARefusal(t *testing.T) {
	l, at := listen(t)
	go func() {
		if conn, err := l.Accept(); err == nil {
			conn.Close()
		}
	}()
	_, err := Dial(testkit.Context(t), at, "secret", handshake.Claim{})
	assert.ErrorIs(t, err, ErrRefused)
}

func TestReservedPortIsSkipped(t *testing.T) {
	l, _ := listen(t)
	port := Port(l)
	l.Close()
	_, err := ListenWithin(settings.Ports{First: port, Last: port}, Loopback, port)
	assert.ErrorContains(t, err, "LBCOMM_PORTS")
}

func TestTheSocketsDeadlineIsTheContexts(t *testing.T) {
	err := classify(testkit.Context(t), &net.OpError{Op: "dial", Err: os.ErrDeadlineExceeded})
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

type closerFunc func()

func (f closerFunc) Close() error {
	f()
	return nil
}

func TestStoppingWaitsForACloseUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		closes := 0
		slow := closerFunc(func() {
			time.Sleep(time.Second)
			closes++
		})
		assert.True(t, CloseAtEnd(ctx, slow)())
		stop := CloseAtEnd(ctx, slow)
		cancel()
		assert.False(t, stop())
		assert.Equal(t, 1, closes)
	})
}
