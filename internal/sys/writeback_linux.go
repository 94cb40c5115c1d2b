package sys

import (
	"os"

	"golang.org/x/sys/unix"
)

// StartWriteback has the kernel begin to write f's dirty pages to the disk, and does not wait
// for that. It is only a hint: any failure is left for f.Sync to report.
func StartWriteback(f *os.File) {
	_ = unix.SyncFileRange(int(f.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE)
}
