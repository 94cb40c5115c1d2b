//go:build !linux

package socket

import "net"

// checkOwner has nothing to check: only Linux ranks use Unix sockets.
func checkOwner(net.Conn) error { return nil }
