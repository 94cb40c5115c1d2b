package sys

import (
	"fmt"
	"os"
	"strings"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"
)

// An Offer names an open file in RAM, which processes on its node can reach
// through /proc. It crosses the wire as it lies in memory. The zero value offers nothing.
type Offer struct {
	pid, fd int
	id      uuid.UUID // in the file's name, as the numbers mean another on another node
}

// NewOffer offers so many zeroed bytes, if it can.
func NewOffer(bytes int) Offer {
	id := uuid.New()
	fd, err := unix.MemfdCreate("lbcomm-"+id.String(), unix.MFD_CLOEXEC)
	if err != nil {
		return Offer{}
	}
	offer := Offer{os.Getpid(), fd, id}
	if unix.Fallocate(fd, 0, 0, int64(bytes)) != nil {
		offer.Withdraw()
		return Offer{}
	}
	return offer
}

// Withdraw leaves the memory to those who have accepted it.
func (o Offer) Withdraw() {
	if o.pid != 0 {
		_ = unix.Close(o.fd) // nothing was written through it
	}
}

// Accept maps the memory, or returns nil if it is out of reach.
func (o Offer) Accept(bytes int) []byte {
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
