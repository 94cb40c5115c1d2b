//go:build unix

package socket

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const (
	errAddrInUse   = unix.EADDRINUSE
	errBrokenPipe  = unix.EPIPE
	errConnRefused = unix.ECONNREFUSED
	errConnReset   = unix.ECONNRESET
)

// Inherited returns a copy of a socket that the launcher left open. The
// original stays open for the next call, but no child process inherits it.
func Inherited(fd int) (*os.File, error) {
	if _, err := unix.Getsockname(fd); err != nil {
		return nil, fmt.Errorf("descriptor %d: %w", fd, err)
	}
	unix.CloseOnExec(fd)
	dup, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("descriptor %d: %w", fd, err)
	}
	return os.NewFile(uintptr(dup), "inherited socket"), nil
}
