//go:build mpi

package mpi

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/lbcomm/lbcomm/engine/internal/backend"
	"github.com/lbcomm/lbcomm/engine/internal/libmpi"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// A fabric is what all jobs of one list of processes share. It is never freed: a
// failed communicator leaves messages on it, which MPI would deliver to the next
// communicator that got its context.
type fabric struct {
	parent libmpi.Comm // of the carriers' communicators
	mail   libmpi.Comm // votes have its even tags, and payloads its odd ones
	tags   uint64      // of either kind

	jobs, payloads atomic.Uint64
}

// fabricOf returns the fabric of comm's ranks, which all call it.
func fabricOf(comm libmpi.Comm) (f *fabric, err error) {
	process.mu.Lock()
	known := process.fabrics
	process.mu.Unlock()
	if i := slices.IndexFunc(known, func(f *fabric) bool { return f.parent.SameRanks(comm) }); i >= 0 {
		return known[i], nil
	}
	f = &fabric{tags: uint64(libmpi.MaxTag() / 2)}
	if f.parent, err = comm.Dup(false); err != nil {
		return nil, err
	}
	if f.mail, err = comm.Dup(false); err != nil {
		return nil, err
	}
	process.mu.Lock()
	defer process.mu.Unlock()
	process.fabrics = append(process.fabrics, f)
	return f, nil
}

func (f *fabric) newPayloadTag() int { return 2*int(f.payloads.Add(1)%f.tags) + 1 }

// job implements backend.Job.
type job struct {
	*fabric
	firstTag uint64
}

func openJob(ctx context.Context, find func() (libmpi.Comm, error)) (backend.Job, error) {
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
		f, err := fabricOf(comm)
		if err != nil {
			return nil, err
		}
		spareProcessor()
		// Steps of the golden ratio keep the tags of successive jobs far apart.
		return &job{f, f.jobs.Add(1) * (f.tags * 618_034 / 1_000_000)}, nil
	})
}

// voteTag returns the tag at which a rank takes votes for one of its contexts.
func (j *job) voteTag(context uint32) int { return 2 * int((j.firstTag+uint64(context))%j.tags) }

func (j *job) Place() (rank, size int) { return j.parent.Place() }

func (j *job) Broadcast(ctx context.Context, message string) (string, error) {
	return setUp(ctx, func() (string, error) {
		length := []int64{int64(len(message))}
		if err := j.parent.Broadcast(elem.Bytes(length), 0); err != nil {
			return "", err
		}
		text := make([]byte, length[0])
		copy(text, message)
		err := j.parent.Broadcast(text, 0)
		return string(text), err
	})
}
