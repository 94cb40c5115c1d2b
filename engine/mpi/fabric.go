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

// A fabric is what the jobs of one list of processes share. It is never freed: a
// failed communicator leaves messages on it, which MPI would deliver to the next
// communicator that got its context.
type fabric struct {
	id     int64       // unique among those with the same rank 0
	parent libmpi.Comm // of the carriers' communicators
	mail   libmpi.Comm
	tags   uint64       // of each kind
	jobs   atomic.Int64 // counted by rank 0

	payloadTags tagPool
}

// The tags of mail are dealt to these kinds in turn.
const (
	voteTags = iota
	payloadTags
	cancelTags
	tagKinds
)

func mailTag(kind int, index uint64) int { return tagKinds*int(index) + kind }

// fabrics is all that this process has.
var fabrics struct {
	lastID atomic.Int64

	mu  sync.Mutex
	all []*fabric
}

func findFabric(match func(*fabric) bool) *fabric {
	fabrics.mu.Lock()
	defer fabrics.mu.Unlock()
	if i := slices.IndexFunc(fabrics.all, match); i >= 0 {
		return fabrics.all[i]
	}
	return nil
}

// joinFabric returns the same fabric and job number to all ranks of own, which it
// takes over. Other jobs of these ranks may be starting, in another order on each,
// so rank 0 chooses.
func joinFabric(own libmpi.Comm) (_ *fabric, job int64, err error) {
	choice := make([]struct{ fabric, job, newFabric int64 }, 1)
	c := &choice[0]
	if rank, _ := own.Place(); rank == 0 {
		if f := findFabric(func(f *fabric) bool { return f.parent.SameRanks(own) }); f != nil {
			c.fabric, c.job = f.id, f.jobs.Add(1)
		}
		c.newFabric = fabrics.lastID.Add(1)
	}
	if err := own.Broadcast(elem.Bytes(choice), 0); err != nil {
		return nil, 0, errors.Join(err, own.Free())
	}
	f := findFabric(func(f *fabric) bool { return f.id == c.fabric && f.parent.SameRanks(own) })
	// A rank may still be making the one that rank 0 has chosen.
	if found, err := onAllRanks(own, f != nil); found || err != nil {
		return f, c.job, errors.Join(err, own.Free())
	}
	f, err = newFabric(c.newFabric, own)
	return f, 0, err
}

func newFabric(id int64, parent libmpi.Comm) (*fabric, error) {
	mail, err := parent.Dup(false)
	if err != nil {
		return nil, errors.Join(err, parent.Free())
	}
	f := &fabric{id: id, parent: parent, mail: mail, tags: uint64(libmpi.MaxTag() / tagKinds)}
	f.payloadTags.size = f.tags
	fabrics.mu.Lock()
	defer fabrics.mu.Unlock()
	fabrics.all = append(fabrics.all, f)
	return f, nil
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
