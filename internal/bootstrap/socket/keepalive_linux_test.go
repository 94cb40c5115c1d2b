package socket

import (
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/lbcomm/lbcomm/internal/bootstrap/handshake"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestBothEndsProbeOftenAndGiveUpLate(t *testing.T) {
	l, at := listen(t)
	admitted := make(chan net.Conn, 1)
	gate := &Gate{
		Token: "secret", Logger: zap.NewNop(),
		Expected: func(handshake.Claim) bool { return true },
		Admit:    func(conn net.Conn, _ handshake.Claim) { admitted <- conn },
	}
	var group sync.WaitGroup
	defer group.Wait()
	defer l.Close()
	gate.Serve(t.Context(), l, &group)
	dialled, err := Dial(testkit.Context(t), at, "secret", handshake.Claim{})
	require.NoError(t, err)

	for _, conn := range []net.Conn{dialled, <-admitted} {
		defer conn.Close()
		raw, err := conn.(*net.TCPConn).SyscallConn()
		require.NoError(t, err)
		option := func(level, name int) (value int) {
			require.NoError(t, raw.Control(func(fd uintptr) { value, err = unix.GetsockoptInt(int(fd), level, name) }))
			require.NoError(t, err)
			return value
		}
		assert.Equal(t, 1, option(unix.SOL_SOCKET, unix.SO_KEEPALIVE))
		assert.Equal(t, 2, option(unix.IPPROTO_TCP, unix.TCP_KEEPIDLE))
		assert.Equal(t, 2, option(unix.IPPROTO_TCP, unix.TCP_KEEPINTVL))
		assert.Equal(t, 24*3600*1000, option(unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT))
	}
}
