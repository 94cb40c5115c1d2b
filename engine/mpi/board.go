//go:build mpi

package mpi

import (
	"sync/atomic"

	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/mpi/libmpi"
)

// useBoards is turned off by tests, whose ranks all share a node.
var useBoards = true

// A board is shared memory in which ranks on one node vote. That takes one round,
// and no call into MPI.
type board struct {
	seats []seat // by rank
	own   *seat
	votes uint64 // cast so far
}

// A seat is written by one rank. It fills the two cache lines that processors fetch together.
type seat struct {
	left atomic.Bool // the rank vetoes every vote that it has not cast
	// Votes alternate, as no rank casts the next but one before all have read this one.
	votes [2]struct {
		number atomic.Uint64 // written last
		ballot
	}
	_ [seatBytes - 56]byte
}

const seatBytes = 128

// openBoard is a collective. It returns nil on all ranks unless all can map rank 0's memory.
func openBoard(comm libmpi.Comm) (*board, error) {
	rank, size := comm.Place()
	offer := make([]memoryOffer, 1)
	if rank == 0 && useBoards {
		offer[0] = offerMemory(size * seatBytes)
		defer offer[0].withdraw()
	}
	if err := comm.Broadcast(elem.Bytes(offer), 0); err != nil {
		return nil, err
	}
	memory := offer[0].accept(size * seatBytes)
	if mapped, err := onAllRanks(comm, memory != nil); !mapped {
		unmap(memory)
		return nil, err
	}
	seats := elem.Slice[seat](memory)
	return &board{seats: seats, own: &seats[rank]}, nil
}

func (b *board) cast(own ballot) {
	b.votes++
	v := &b.own.votes[b.votes%2]
	v.ballot = own
	v.number.Store(b.votes)
}

// read merges a rank's ballot in the latest vote into heard, if it comes within so many tries.
func (b *board) read(rank int, heard *ballot, tries int) (arrived bool) {
	s := &b.seats[rank]
	v := &s.votes[b.votes%2]
	for range tries {
		left := s.left.Load() // first, as the rank may cast and then leave
		if v.number.Load() == b.votes {
			heard.merge(v.ballot)
			return true
		} else if left {
			heard.merge(veto)
			return true
		}
	}
	return false
}

func (b *board) leave() {
	b.own.left.Store(true)
	unmap(elem.Bytes(b.seats))
}
