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

// Inherited passes a socket that the launcher left open to net.FileConn or
// net.FileListener. The original stays open, but no child process inherits it.
func Inherited[S any](fd int, open func(*os.File) (S, error)) (none S, _ error) {
	if _, err := unix.Getsockname(fd); err != nil {
		return none, fmt.Errorf("descriptor %d: %w", fd, err)
	}
	unix.CloseOnExec(fd)
	dup, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) // a File would close fd
	if err != nil {
		return none, fmt.Errorf("descriptor %d: %w", fd, err)
	}
	f := os.NewFile(uintptr(dup), "inherited socket")
	defer f.Close()
	return open(f)
}
