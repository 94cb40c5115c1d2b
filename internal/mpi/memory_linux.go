//go:build mpi

package mpi

import (
	"fmt"
	"os"
	"strings"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"
)

// A memoryOffer names an open file in RAM, which processes on its node can reach
// through /proc. It crosses the wire as it lies in memory. The zero value offers nothing.
//
// MPI's shared windows would not do: freeing one is a collective, and Close is local.
type memoryOffer struct {
	pid, fd int
	id      uuid.UUID // in the file's name, as the numbers mean another on another node
}

func offerMemory(bytes int) memoryOffer {
	id := uuid.New()
	fd, err := unix.MemfdCreate("lbcomm-"+id.String(), unix.MFD_CLOEXEC)
	if err != nil {
		return memoryOffer{}
	}
	offer := memoryOffer{os.Getpid(), fd, id}
	if unix.Fallocate(fd, 0, 0, int64(bytes)) != nil {
		offer.withdraw()
		return memoryOffer{}
	}
	return offer
}

// withdraw leaves the memory to those who have accepted it.
func (o memoryOffer) withdraw() {
	if o.pid != 0 {
		_ = unix.Close(o.fd) // nothing was written through it
	}
}

// accept maps the memory, or returns nil if it is out of reach.
func (o memoryOffer) accept(bytes int) []byte {
	path := fmt.Sprintf("/proc/%d/fd/%d", o.pid, o.fd)
	if name, err := os.Readlink(path); err != nil || !strings.Contains(name, o.id.String()) {
		return nil
	}
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	memory, _ := unix.Mmap(fd, 0, bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED) // nil says that it failed
	return memory
}

func unmap(memory []byte) {
	_ = unix.Munmap(memory) // it fails only for nil
}
