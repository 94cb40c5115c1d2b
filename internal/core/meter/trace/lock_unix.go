//go:build unix

package trace

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

type lockMode int

const (
	exclusiveLock lockMode = unix.LOCK_EX
	sharedLock    lockMode = unix.LOCK_SH
)

// tryLock takes a lock that belongs to the open file, and so ends with its process.
func tryLock(f *os.File, mode lockMode) (locked bool, err error) {
	err = unix.Flock(int(f.Fd()), int(mode)|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, unix.EINTR) {
		return false, nil
	}
	return err == nil, err
}

func unlock(f *os.File) error { return unix.Flock(int(f.Fd()), unix.LOCK_UN) }
