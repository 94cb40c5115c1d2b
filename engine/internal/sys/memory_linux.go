package sys

import (
	"errors"
	"fmt"
	"io"
	"net"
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
	// The kernel would take page after page until it had to kill a process.
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) == nil {
		if total := uint64(info.Totalram) * uint64(info.Unit); uint64(size) > total { //nolint:unconvert // 32 bits on some systems
			return fmt.Errorf("the machine has %d bytes of memory", total)
		}
	}
	for {
		err := unix.Fallocate(m.fd, 0, int64(offset), int64(size))
		if !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("fallocate", err)
		}
	}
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

// Unmap ends a mapping that Map returned. A nil one is ignored.
func Unmap(b []byte) {
	if b != nil {
		_ = unix.Munmap(b)
	}
}

// Discard gives back the RAM behind a writable mapping. It then reads as zero,
// in every process.
func Discard(b []byte) { _ = unix.Madvise(b, unix.MADV_REMOVE) }

// Send passes the memory to the process at the other end of conn.
func (m *Memory) Send(conn *net.UnixConn) error {
	_, _, err := conn.WriteMsgUnix([]byte{0}, unix.UnixRights(m.fd), nil)
	return err
}

// ReceiveMemory takes what Send passed.
func ReceiveMemory(conn *net.UnixConn) (*Memory, error) {
	control := make([]byte, unix.CmsgSpace(4))
	n, controlLen, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	if n == 0 {
		return nil, io.ErrUnexpectedEOF
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlLen])
	if err != nil || len(messages) != 1 {
		return nil, errors.New("no descriptor arrived with the shared memory: is the limit on open files reached?")
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, fmt.Errorf("receiving shared memory: %w", err)
	}
	return &Memory{fds[0]}, nil
}
