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

// communicator is the MPI side of one of ours. It implements backend.Host.
type communicator struct {
	job        *job
	id         uint64
	rank, size int
	members    []int
	ordered    bool

	agreement
	rejecting sync.WaitGroup
	payloads

	// These belong to the collective that holds the slot.
	comm    libmpi.Comm
	hasComm bool
	layout  call.Layout
	workspace
}

func (j *job) Open(info *call.Info, contexts []uint32) backend.Host {
	addUsers(1)
	members := make([]int, len(info.Members))
	for i, m := range info.Members {
		members[i] = m.World
	}
	return &communicator{
		job: j, id: info.ID, rank: info.Rank, size: len(members), members: members, ordered: info.Reproducible,
		agreement: newAgreement(j, info.Rank, members, contexts), payloads: payloads{job: j},
	}
}

func (c *communicator) maxBytes() int { return c.job.options.MaxBytes }

func (c *communicator) Failed() { c.rejecting.Go(c.reject) }

func (c *communicator) Close() error {
	defer addUsers(-1)
	c.rejecting.Wait()
	c.agreement.close()
	c.payloads.close()
	c.workspace, c.layout = workspace{}, call.Layout{}
	if !c.hasComm || libmpi.Ended() {
		return nil
	}
	return c.comm.Free()
}

// connect makes the MPI communicator, and shared flags if the ranks are on one node. That
// takes collectives which cannot be interrupted, so it waits for the first agreement.
func (c *communicator) connect() error {
	comm, err := c.job.subset(c.id, c.members)
	if err != nil {
		return err
	}
	c.comm, c.hasComm = comm, true
	shared, err := openSharedFlags(comm, !c.job.options.NoSharedMemory)
	if shared != nil {
		c.moveTo(shared)
	}
	return err
}

// NewHandle returns a new MPI communicator of the ranks of b, which this package has
// opened. It is a collective that cannot be interrupted, so all ranks must be sure to call it.
func NewHandle(b backend.Host) (int32, error) {
	c := b.(*communicator)
	if !c.hasComm {
		if err := c.connect(); err != nil {
			return 0, err
		}
	}
	dup, err := c.comm.Dup(true)
	if err != nil {
		return 0, err
	}
	return dup.Handle(), nil
}

func (c *communicator) Collective(ctx context.Context, slot backend.Slot, k *call.Call) error {
	carried, err := c.carry(ctx, slot, k)
	if !carried && err == nil {
		_, err = slot.Run(ctx, k.Nested())
	}
	return err
}

func (c *communicator) carry(ctx context.Context, slot backend.Slot, k *call.Call) (carried bool, err error) {
	if c.size == 1 {
		return false, nil
	}
	var own flags
	if inPlace(k) {
		own |= someInPlace
	}
	if max(len(k.Dst), len(k.Src)) > c.maxBytes() {
		own |= someHuge
	}
	all, err := c.agree(ctx, slot, proposal{call.Mix(slot.Fingerprint(), k.Digest), own})
	if err != nil || all&rejected != 0 {
		return false, err
	}
	pairwise := k.Verb == call.GatherV || k.Verb == call.ScatterV || k.Verb == call.AllToAllV
	if k.Count == 0 && !pairwise {
		return true, nil // the agreement was a barrier
	}
	if !c.hasComm {
		if err := c.connect(); err != nil {
			return false, err
		}
	}
	c.layout = k.Layout(c.rank, c.size)
	switch {
	case k.Verb.Scans():
		return true, c.scan(k)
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
