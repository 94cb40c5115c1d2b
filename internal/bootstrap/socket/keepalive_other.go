//go:build !linux

package socket

import (
	"net"
	"time"
)

func allowSilence(*net.TCPConn, time.Duration) bool { return false }
