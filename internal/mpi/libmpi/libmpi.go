//go:build mpi

package libmpi

// #cgo linux LDFLAGS: -ldl
// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"unsafe"
)

// check turns the result of an MPI function into an error.
func check(function string, code C.int) error {
	if code == C.MPI_SUCCESS {
		return nil
	}
	return failure(function, code)
}

func failure(function string, code C.int) error {
	var text [C.MPI_MAX_ERROR_STRING]C.char
	var length C.int
	C.MPI_Error_string(code, &text[0], &length)
	return fmt.Errorf("%s: %s", function, C.GoStringN(&text[0], length))
}

// Started reports whether anyone has initialised MPI.
func Started() bool {
	var flag C.int
	C.MPI_Initialized(&flag)
	return flag != 0
}

// Ended reports whether anyone has finalised MPI.
func Ended() bool {
	var flag C.int
	C.MPI_Finalized(&flag)
	return flag != 0
}

// Init starts MPI for use by all threads.
func Init() error {
	C.lb_save_handlers()
	defer C.lb_repair_handlers(1)
	return check("MPI_Init_thread", C.lb_init())
}

// Finalize ends MPI. It is for the thread that called Init.
func Finalize() error {
	C.lb_save_handlers()
	defer C.lb_repair_handlers(1)
	return check("MPI_Finalize", C.lb_finalize())
}

// The program may start MPI itself, so this is the last time that the handlers are surely Go's.
func init() { C.lb_save_handlers() }

// RepairHandlers makes the signal handlers fit for Go. It is for MPI that the program
// has started, and for the plug-ins that MPI loads with a new communicator.
func RepairHandlers() { C.lb_repair_handlers(0) }

// ServesAllThreads reports whether MPI runs with MPI_THREAD_MULTIPLE.
func ServesAllThreads() bool {
	var level C.int
	return C.MPI_Query_thread(&level) == C.MPI_SUCCESS && level == C.MPI_THREAD_MULTIPLE
}

// MaxTag returns the largest tag.
func MaxTag() int { return int(C.lb_max_tag()) }

// Comm is an MPI communicator.
type Comm struct{ c C.lb_comm }

// World returns MPI_COMM_WORLD.
func World() Comm { return Comm{C.lb_world()} }

// FromHandle returns the intracommunicator that a Fortran handle stands for.
func FromHandle(handle int32) (Comm, error) {
	var c C.lb_comm
	var inter C.int
	if C.lb_from_handle(C.int(handle), &c, &inter) == 0 {
		return Comm{}, fmt.Errorf("the handle %d is that of no communicator", handle)
	}
	if inter != 0 {
		return Comm{}, errors.New("the handle is that of an intercommunicator, and must be an intracommunicator's")
	}
	return Comm{c}, nil
}

// Handle returns c's Fortran handle.
func (c Comm) Handle() int32 { return int32(C.lb_to_handle(c.c)) }

// Place returns this process's rank, and the number of ranks.
func (c Comm) Place() (rank, size int) {
	var r, n C.int
	C.lb_place(c.c, &r, &n)
	return int(r), int(n)
}

// SameRanks reports whether two communicators have the same processes in the same order.
func (c Comm) SameRanks(other Comm) bool { return C.lb_same_ranks(c.c, other.c) != 0 }

// Dup returns a duplicate whose errors are returned, or if fatal, end the job.
func (c Comm) Dup(fatal bool) (dup Comm, err error) {
	var flag C.int
	if fatal {
		flag = 1
	}
	defer RepairHandlers()
	err = check("MPI_Comm_dup", C.lb_dup(c.c, flag, &dup.c))
	return dup, err
}

// Subset returns a communicator of some of c's ranks, which alone call it. Calls
// that run at once need different tags.
func (c Comm) Subset(ranks []int, tag int) (subset Comm, err error) {
	narrow := make([]int32, len(ranks))
	for i, rank := range ranks {
		narrow[i] = int32(rank)
	}
	defer RepairHandlers()
	err = check("MPI_Comm_create_group", C.lb_subset(c.c, C.int(len(ranks)), ints(narrow), C.int(tag), &subset.c))
	return subset, err
}

// Progress lets MPI do what it has put off. No message should be waiting on c.
func (c Comm) Progress() error { return check("MPI_Iprobe", C.lb_progress(c.c)) }

// Free releases c.
func (c Comm) Free() error { return check("MPI_Comm_free", C.lb_free(c.c)) }

func ints(s []int32) *C.int { return (*C.int)(unsafe.SliceData(s)) }
