//go:build mpi

package mpi

import (
	"context"
	"errors"
	"sync"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/mpi/libmpi"
)

// job implements backend.Job.
type job struct {
	*group
	options  Options
	firstTag uint64
}

func openJob(ctx context.Context, options Options, find func() (libmpi.Comm, error)) (backend.Job, error) {
	return setUp(ctx, func() (backend.Job, error) {
		if libmpi.Ended() {
			return nil, errors.New("MPI has been finalised, and cannot start again")
		}
		comm, err := find()
		if err != nil {
			return nil, err
		}
		if !libmpi.ServesAllThreads() {
			return nil, errors.New("MPI runs without MPI_THREAD_MULTIPLE, which goroutines need: ask for it in MPI_Init_thread")
		}
		own, err := duplicate(ctx, comm)
		if err != nil {
			return nil, err
		}
		g, number, err := joinGroup(own)
		if err != nil {
			return nil, err
		}
		keepProcessorIdle()
		// Steps of the golden ratio keep the tags of successive jobs far apart.
		return &job{g, options, uint64(number) * (g.tags * 618_034 / 1_000_000)}, nil
	})
}

// duplicating has a *sync.Mutex for each libmpi.Comm that jobs have started from.
var duplicating sync.Map

// duplicate is the only collective on the program's communicator. MPI allows one at
// a time, and that of an Init which has timed out may still be running.
func duplicate(ctx context.Context, comm libmpi.Comm) (libmpi.Comm, error) {
	entry, _ := duplicating.LoadOrStore(comm, new(sync.Mutex))
	mu := entry.(*sync.Mutex)
	mu.Lock()
	defer mu.Unlock()
	if err := ctx.Err(); err != nil {
		return libmpi.Comm{}, err
	}
	return comm.Dup(false)
}

// proposalTag returns the tag at which a rank takes proposals for one of its contexts.
func (j *job) proposalTag(context uint32) int {
	return messageTag(proposalTags, (j.firstTag+uint64(context))%j.tags)
}

func (j *job) Place() (rank, size int) { return j.parent.Place() }

func (*job) Allocated(b []byte) { libmpi.Keep(b) }

func (*job) Freeing(b []byte) { libmpi.Drop(b) }

// subset makes the MPI communicator with that id, which only its members call for.
func (j *job) subset(id uint64, members []int) (libmpi.Comm, error) {
	own := call.Mix(id, j.firstTag)
	comm, err := j.parent.Subset(members, int(own%j.tags))
	if err != nil {
		return libmpi.Comm{}, err
	}
	// The tag alone tells apart those that are made at once, and it is short.
	ids := []int64{int64(own), ^int64(own)}
	minimum, _ := libmpi.ReductionFor(elem.Int64, elem.Min)
	err = comm.AllReduce(elem.Bytes(ids), nil, len(ids), minimum)
	if err == nil && ids[0] != ^ids[1] {
		err = errors.New("MPI_Comm_create_group has mixed up two communicators that had one tag")
	}
	if err != nil {
		return libmpi.Comm{}, errors.Join(err, comm.Free())
	}
	return comm, nil
}

// startUpID is the id of the communicator on which a job's ranks meet.
const startUpID = 1<<64 - 1

func (j *job) Broadcast(ctx context.Context, message string) (string, error) {
	return setUp(ctx, func() (string, error) {
		_, size := j.Place()
		everyone := make([]int, size)
		for rank := range everyone {
			everyone[rank] = rank
		}
		comm, err := j.subset(startUpID, everyone)
		if err != nil {
			return "", err
		}
		text, err := broadcastText(comm, message)
		return text, errors.Join(err, comm.Free())
	})
}

func broadcastText(comm libmpi.Comm, message string) (string, error) {
	length := []int64{int64(len(message))}
	if err := comm.Broadcast(elem.Bytes(length), 0); err != nil {
		return "", err
	}
	text := make([]byte, length[0])
	copy(text, message)
	err := comm.Broadcast(text, 0)
	return string(text), err
}
