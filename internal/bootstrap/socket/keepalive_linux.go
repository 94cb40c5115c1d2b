package socket

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// allowSilence replaces the limits on unanswered probes and retransmissions by a
// time, and reports whether it could.
func allowSilence(conn *net.TCPConn, limit time.Duration) bool {
	raw, err := conn.SyscallConn()
	if err != nil {
		return false
	}
	closed := raw.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(limit.Milliseconds()))
	})
	return closed == nil && err == nil
}
