//go:build mpi

package mpi

import (
	"context"
	"sync"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/mpi/libmpi"
)

// maxBytes is the most that one MPI call moves, as its counts are C ints. Tests lower it.
var maxBytes = 1 << 30

// A carrier is the MPI side of one communicator.
type carrier struct {
	job        *job
	id         uint64
	rank, size int
	members    []int
	ordered    bool

	poll
	vetoing sync.WaitGroup
	post

	// These belong to the collective that has the turn.
	comm    libmpi.Comm
	hasComm bool
	workspace
}

func (j *job) Open(info *call.Info, contexts []uint32) backend.Backend {
	addUsers(1)
	members := make([]int, len(info.Members))
	for i, m := range info.Members {
		members[i] = m.World
	}
	return &carrier{
		job: j, id: info.ID, rank: info.Rank, size: len(members), members: members, ordered: info.Reproducible,
		poll: newPoll(j, info.Rank, members, contexts), post: post{fabric: j.fabric},
	}
}

func (c *carrier) Failed() { c.vetoing.Go(c.resign) }

func (c *carrier) Close() error {
	defer addUsers(-1)
	c.vetoing.Wait()
	c.poll.close()
	c.post.close()
	c.workspace = workspace{}
	if !c.hasComm || libmpi.Ended() {
		return nil
	}
	return c.comm.Free()
}

// connect makes the MPI communicator, and its board if it can have one. That takes
// collectives which cannot be interrupted, so it waits for the first vote that passes.
func (c *carrier) connect() error {
	comm, err := c.job.subset(c.id, c.members)
	if err != nil {
		return err
	}
	c.comm, c.hasComm = comm, true
	b, err := openBoard(comm)
	if b != nil {
		c.moveTo(b)
	}
	return err
}

func (c *carrier) newHandle() (Handle, error) {
	if !c.hasComm {
		if err := c.connect(); err != nil {
			return 0, err
		}
	}
	dup, err := c.comm.Dup(true)
	if err != nil {
		return 0, err
	}
	return Handle(dup.Handle()), nil
}

func (c *carrier) Collective(ctx context.Context, slot backend.Slot, k *call.Call) error {
	carried, err := c.carry(ctx, slot, k)
	if !carried && err == nil {
		_, err = slot.Run(ctx, k.Nested())
	}
	return err
}

func (c *carrier) carry(ctx context.Context, slot backend.Slot, k *call.Call) (carried bool, err error) {
	if c.size == 1 {
		return false, nil
	}
	var own flags
	if inPlace(k) {
		own |= someInPlace
	}
	if max(len(k.Dst), len(k.Src)) > maxBytes {
		own |= someHuge
	}
	all, err := c.vote(ctx, slot, ballot{call.Mix(slot.Fingerprint(), k.Digest), own})
	if err != nil || all&against != 0 {
		return false, err
	}
	pairwise := k.Verb == call.GatherV || k.Verb == call.ScatterV || k.Verb == call.AllToAllV
	if k.Count == 0 && !pairwise {
		return true, nil // the vote was a barrier
	}
	if !c.hasComm {
		if err := c.connect(); err != nil {
			return false, err
		}
	}
	switch {
	case k.Verb.Reduces():
		return true, c.reduce(k, all)
	case pairwise:
		return c.movePairwise(k)
	default:
		return true, c.move(k, all)
	}
}

// inPlace relies on the engine, which has copied a src that overlaps dst in any other way.
func inPlace(k *call.Call) bool {
	_, overlap := elem.Distance(k.Dst, k.Src)
	return overlap
}
