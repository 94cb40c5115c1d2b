package trace

import (
	"errors"
	"math"
	"os"

	"golang.org/x/sys/windows"
)

type lockMode uint32

const (
	exclusiveLock lockMode = windows.LOCKFILE_EXCLUSIVE_LOCK
	sharedLock    lockMode = 0
)

// lockedByte lies beyond any file's end, since a lock here also keeps readers out.
func lockedByte() *windows.Overlapped { return &windows.Overlapped{OffsetHigh: math.MaxInt32} }

func tryLock(f *os.File, mode lockMode) (locked bool, err error) {
	flags := uint32(mode) | windows.LOCKFILE_FAIL_IMMEDIATELY
	err = windows.LockFileEx(windows.Handle(f.Fd()), flags, 0, 1, 0, lockedByte())
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return false, nil
	}
	return err == nil, err
}

func unlock(f *os.File) error {
	return windows.UnlockFileEx(windows.Handle(f.Fd()), 0, 1, 0, lockedByte())
}
