package sys

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Available reports whether shared memory and bare sockets are.
const Available = true

// Memory is a file in RAM with no name: it vanishes with its last descriptor
// and mapping, and takes no room in /dev/shm.
type Memory struct{ fd int }

// NewMemory returns size bytes, which take RAM only once touched.
func NewMemory(size int) (*Memory, error) {
	fd, err := unix.MemfdCreate("lbcomm", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	if err := unix.Ftruncate(fd, int64(size)); err != nil {
		_ = unix.Close(fd)
		return nil, os.NewSyscallError("ftruncate", err)
	}
	return &Memory{fd}, nil
}

// Reserve backs a range with RAM now, growing the file if need be, so that a
// shortage is an error here rather than a signal later.
func (m *Memory) Reserve(offset, size int) error {
	if err := checkFits(size); err != nil {
		return err
	}
	for {
		err := unix.Fallocate(m.fd, 0, int64(offset), int64(size))
		if !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("fallocate", err)
		}
	}
}

// checkFits refuses more than the machine has, of which the kernel would take page
// after page until it had to kill a process.
func checkFits(size int) error {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) == nil {
		if total := uint64(info.Totalram) * uint64(info.Unit); uint64(size) > total { //nolint:unconvert // 32 bits on some systems
			return fmt.Errorf("the machine has %d bytes of memory: %w", total, unix.ENOMEM)
		}
	}
	return nil
}

// IsShortage reports whether err says that memory or addresses have run out.
func IsShortage(err error) bool { return errors.Is(err, unix.ENOMEM) || errors.Is(err, unix.ENOSPC) }

// MapPrivate returns zeros that no other process can map. Unlike the heap, it
// survives a shortage, and Unmap gives it back at once.
func MapPrivate(size int) ([]byte, error) {
	if err := checkFits(size); err != nil {
		return nil, err
	}
	b, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	return b, os.NewSyscallError("mmap", err)
}

// Map maps a range, which may reach past the end of the file.
func (m *Memory) Map(offset, size int, writable bool) ([]byte, error) {
	protection := unix.PROT_READ
	if writable {
		protection |= unix.PROT_WRITE
	}
	b, err := unix.Mmap(m.fd, int64(offset), size, protection, unix.MAP_SHARED)
	return b, os.NewSyscallError("mmap", err)
}

// Dup returns a second handle on the same memory.
func (m *Memory) Dup() (*Memory, error) {
	fd, err := unix.FcntlInt(uintptr(m.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	return &Memory{fd}, nil
}

// Close releases the handle. Mappings stay valid.
func (m *Memory) Close() { _ = unix.Close(m.fd) }

// Unmap ends a mapping that Map or MapPrivate returned. A nil one is ignored.
func Unmap(b []byte) {
	if b != nil {
		_ = unix.Munmap(b)
	}
}

// Discard makes a writable mapping of a Memory read as zero in every process, and
// gives back its RAM where the system can. Under gVisor it cannot.
func Discard(b []byte) {
	_ = unix.Munlock(b) // the kernel keeps locked pages; if this fails, so does the next
	if unix.Madvise(b, unix.MADV_REMOVE) != nil {
		clear(b)
	}
}
