//go:build mpi

package libmpi

// #include <sched.h>
// #include <stdlib.h>
// #include <unistd.h>
// #include "shim.h"
import "C"

import (
	"runtime"
	"sync"
	"time"
	"unsafe"
)

// A Slot holds a non-blocking send, a receive, or one of each.
type Slot struct {
	c       *C.lb_slot
	buf     []byte
	pinner  runtime.Pinner // for buf, whose address MPI keeps
	pending bool
}

// An Address is a rank and a tag.
type Address struct{ Rank, Tag int }

// Nobody is the source of a Swap that only sends.
var Nobody = Address{Rank: -1}

// NewSlot returns an idle Slot, which must be freed.
func NewSlot() *Slot { return &Slot{c: C.lb_new_slot()} }

func (s *Slot) hold(buf []byte) *C.char {
	s.pending = true
	if len(buf) == 0 {
		return nil
	}
	s.buf = buf
	s.pinner.Pin(&buf[0])
	return acquire(buf)
}

// Send starts MPI_Isend.
func (s *Slot) Send(c Comm, buf []byte, to Address) error {
	return check("MPI_Isend", C.lb_send(s.c, c.c, s.hold(buf), C.int(len(buf)), C.int(to.Rank), C.int(to.Tag)))
}

// Receive starts MPI_Irecv.
func (s *Slot) Receive(c Comm, buf []byte, from Address) error {
	return check("MPI_Irecv", C.lb_receive(s.c, c.c, s.hold(buf), C.int(len(buf)), C.int(from.Rank), C.int(from.Tag)))
}

// Swap starts to send two words and to receive two, and goes on as Test.
func (s *Slot) Swap(c Comm, words [2]uint64, to, from Address, tries int) (done bool, err error) {
	s.c.out = [2]C.uint64_t{C.uint64_t(words[0]), C.uint64_t(words[1])}
	return s.tested(C.lb_swap(s.c, c.c, C.int(to.Rank), C.int(to.Tag), C.int(from.Rank), C.int(from.Tag), C.int(tries)))
}

// Words returns what a Swap has received.
func (s *Slot) Words() [2]uint64 { return [2]uint64{uint64(s.c.in[0]), uint64(s.c.in[1])} }

// Test reports whether the Slot becomes idle within so many tries.
func (s *Slot) Test(tries int) (done bool, err error) { return s.tested(C.lb_test(s.c, C.int(tries))) }

func (s *Slot) tested(code C.int) (done bool, err error) {
	s.pending = code != C.MPI_SUCCESS || s.c.done == 0
	if !s.pending {
		s.dropBuffer()
	}
	return !s.pending, check("MPI_Test", code)
}

func (s *Slot) dropBuffer() {
	release(s.buf)
	s.buf = nil
	s.pinner.Unpin()
}

// AbandonSend makes the Slot idle. It is for a send of which no receive will read more.
func (s *Slot) AbandonSend() {
	C.lb_abandon_send(s.c)
	s.pending = false
	s.dropBuffer()
}

// CancelReceive withdraws the receive, unless it has matched. Test tells when it has ended.
func (s *Slot) CancelReceive() error { return check("MPI_Cancel", C.lb_cancel_receive(s.c)) }

// orphans keeps alive the memory of requests that never ended.
var orphans sync.Map

// Free releases an idle Slot, and leaves any other to MPI for good.
func (s *Slot) Free() {
	if s.pending {
		orphans.Store(s, nil)
	} else {
		C.free(unsafe.Pointer(s.c))
	}
}

// Pause lets others run between the tests of a wait that has lasted so long.
// Go's timers are too coarse for it.
func Pause(waited time.Duration) {
	if waited > 200*time.Microsecond { // sooner, the thread that this wakes would make peers wait in turn
		runtime.Gosched()
	}
	if waited < time.Millisecond {
		C.sched_yield()
	} else {
		C.usleep(C.useconds_t(min(waited/32, time.Millisecond).Microseconds()))
	}
}
