//go:build mpi

package mpi

import (
	"sync/atomic"

	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/mpi/libmpi"
	"github.com/lbcomm/lbcomm/internal/sys"
)

// sharedFlags is shared memory in which the ranks of one node agree. That takes one round,
// and no call into MPI.
type sharedFlags struct {
	ranks     []rankFlags
	own       *rankFlags
	proposals uint64 // made so far
}

// rankFlags is written by one rank. It fills the two cache lines that processors fetch together.
type rankFlags struct {
	left atomic.Bool // the rank rejects every call for which it has made no proposal
	// The two places alternate. No rank makes the next proposal but one before all have read this one.
	proposals [2]struct {
		number atomic.Uint64 // written last
		proposal
	}
	_ [rankFlagsBytes - 56]byte
}

const rankFlagsBytes = 128

// openSharedFlags is a collective. It returns nil on all ranks unless all can map rank 0's memory.
// MPI's shared windows would not do: freeing one is a collective, and Close is local.
func openSharedFlags(comm libmpi.Comm, allowed bool) (*sharedFlags, error) {
	rank, size := comm.Place()
	offer := make([]sys.Offer, 1)
	if rank == 0 && allowed {
		offer[0] = sys.NewOffer(size * rankFlagsBytes)
		defer offer[0].Withdraw()
	}
	if err := comm.Broadcast(elem.Bytes(offer), 0); err != nil {
		return nil, err
	}
	memory := offer[0].Accept(size * rankFlagsBytes)
	if mapped, err := onAllRanks(comm, memory != nil); !mapped {
		sys.Unmap(memory)
		return nil, err
	}
	ranks := elem.Slice[rankFlags](memory)
	return &sharedFlags{ranks: ranks, own: &ranks[rank]}, nil
}

func (s *sharedFlags) propose(own proposal) {
	s.proposals++
	v := &s.own.proposals[s.proposals%2]
	v.proposal = own
	v.number.Store(s.proposals)
}

// read merges a rank's latest proposal into heard, if it comes within so many tries.
func (s *sharedFlags) read(rank int, heard *proposal, tries int) (arrived bool) {
	theirs := &s.ranks[rank]
	v := &theirs.proposals[s.proposals%2]
	for range tries {
		left := theirs.left.Load() // first, as the rank may propose and then leave
		if v.number.Load() == s.proposals {
			heard.merge(v.proposal)
			return true
		}
		if left {
			heard.merge(rejection)
			return true
		}
	}
	return false
}

func (s *sharedFlags) leave() {
	s.own.left.Store(true)
	sys.Unmap(elem.Bytes(s.ranks))
}
