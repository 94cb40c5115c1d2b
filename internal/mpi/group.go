//go:build mpi

package mpi

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/mpi/libmpi"
)

// A group is what the jobs of one list of processes share. It is never freed: a
// failed communicator leaves messages on it, which MPI would deliver to the next
// communicator that got its context.
type group struct {
	id       int64        // unique among those with the same rank 0
	parent   libmpi.Comm  // of the communicators that carry collectives
	messages libmpi.Comm  // for proposals and payloads
	tags     uint64       // of each kind
	jobs     atomic.Int64 // counted by rank 0

	payloadTags tagPool
}

// The tags of messages are dealt to these kinds in turn.
const (
	proposalTags = iota
	payloadTags
	cancelTags
	tagKinds
)

func messageTag(kind int, index uint64) int { return tagKinds*int(index) + kind }

// groups is all that this process has.
var groups struct {
	lastID atomic.Int64

	mu  sync.Mutex
	all []*group
}

func findGroup(match func(*group) bool) *group {
	groups.mu.Lock()
	defer groups.mu.Unlock()
	if i := slices.IndexFunc(groups.all, match); i >= 0 {
		return groups.all[i]
	}
	return nil
}

// joinGroup returns the same group and job number to all ranks of own, which it
// takes over. Other jobs of these ranks may be starting, in another order on each,
// so rank 0 chooses.
func joinGroup(own libmpi.Comm) (_ *group, job int64, err error) {
	choice := make([]struct{ group, job, newGroup int64 }, 1)
	c := &choice[0]
	if rank, _ := own.Place(); rank == 0 {
		if g := findGroup(func(g *group) bool { return g.parent.SameRanks(own) }); g != nil {
			c.group, c.job = g.id, g.jobs.Add(1)
		}
		c.newGroup = groups.lastID.Add(1)
	}
	if err := own.Broadcast(elem.Bytes(choice), 0); err != nil {
		return nil, 0, errors.Join(err, own.Free())
	}
	g := findGroup(func(g *group) bool { return g.id == c.group && g.parent.SameRanks(own) })
	// A rank may still be making the one that rank 0 has chosen.
	if found, err := onAllRanks(own, g != nil); found || err != nil {
		return g, c.job, errors.Join(err, own.Free())
	}
	g, err = newGroup(c.newGroup, own)
	return g, 0, err
}

func newGroup(id int64, parent libmpi.Comm) (*group, error) {
	messages, err := parent.Dup(false)
	if err != nil {
		return nil, errors.Join(err, parent.Free())
	}
	g := &group{id: id, parent: parent, messages: messages, tags: uint64(libmpi.MaxTag() / tagKinds)}
	g.payloadTags.size = g.tags
	groups.mu.Lock()
	defer groups.mu.Unlock()
	groups.all = append(groups.all, g)
	return g, nil
}

// onAllRanks is a collective that reports whether every rank has passed true.
func onAllRanks(comm libmpi.Comm, ok bool) (bool, error) {
	all := []int32{0}
	if ok {
		all[0] = 1
	}
	and, _ := libmpi.ReductionFor(elem.Int32, elem.And)
	err := comm.AllReduce(elem.Bytes(all), nil, 1, and)
	return err == nil && all[0] == 1, err
}

// A tagPool hands out the indices of payloads' tags. Only that of a message which
// has arrived is put back, as any other's payload may yet turn up.
type tagPool struct {
	size uint64

	mu   sync.Mutex
	used uint64
	free []uint64
}

func (p *tagPool) get() (index uint64, _ error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.free) - 1; last >= 0 {
		index, p.free = p.free[last], p.free[:last]
		return index, nil
	}
	if p.used == p.size {
		return 0, errors.New("all of MPI's tags belong to messages that are under way or have failed")
	}
	p.used++
	return p.used - 1, nil
}

func (p *tagPool) put(index uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, index)
}
