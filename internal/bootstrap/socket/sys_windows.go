package socket

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

const (
	errAddrInUse   = windows.WSAEADDRINUSE
	errBrokenPipe  = windows.WSAECONNABORTED
	errConnRefused = windows.WSAECONNREFUSED
	errConnReset   = windows.WSAECONNRESET
)

// Inherited fails: launchers pass no descriptors on Windows.
func Inherited[S any](int, func(*os.File) (S, error)) (none S, _ error) {
	return none, errors.ErrUnsupported
}
