//go:build mpi

package mpi

import (
	"context"
	"sync"
	"time"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/mpi/libmpi"
)

// flags are what an agreement finds out. A flag that any rank sets reaches all.
type flags uint64

const (
	rejected    flags = 1 << iota // the ranks disagree, or the communicator has failed
	someInPlace                   // MPI wants that to be true of all ranks or none
	someHuge                      // a buffer exceeds MaxBytes
	someLate                      // another rank may have given up on this one
)

// A proposal is a rank's call, and the flags that it knows of.
type proposal struct {
	fingerprint uint64
	flags       flags
}

var rejection = proposal{flags: rejected}

func (p *proposal) merge(other proposal) {
	p.flags |= other.flags
	if other.fingerprint != p.fingerprint {
		p.flags |= rejected
	}
}

// How often a rank looks for a proposal before it looks to the engine. Each is some microseconds.
const (
	quickTests = 256
	quickReads = 4096
)

// An agreement decides whether a communicator's ranks enter an MPI collective, which
// never returns unless all do.
//
// It is a dissemination barrier: in round k a rank tells the one 2ᵏ ahead all that it has
// heard, so every rank reaches the same decision. Ranks that have shared flags read all
// proposals there instead.
//
// A proposal cannot be taken back. So a rank whose call fails meanwhile stays for the
// decision, and follows it. That comes soon, because each rank that hears of the failure
// rejects its next call. A rank gives up only on a dead or frozen peer, after the grace
// period. If that peer wakes, it must not act on the proposal that was left behind, so
// the ranks agree a second time whenever one of them may be so late.
type agreement struct {
	group  *group
	grace  time.Duration
	rounds []round

	mu          sync.Mutex // guards the rest, and is held while the ranks agree
	exchange    *libmpi.Slot
	sharedFlags *sharedFlags
	lateFrom    time.Duration // by trace.Now
	over        bool          // this rank has made its last proposal
}

type round struct {
	to, from libmpi.Address
	awaited  int // from, as the communicator numbers it
}

func newAgreement(j *job, rank int, members []int, contexts []uint32) agreement {
	var rounds []round
	n := len(members)
	for distance := 1; distance < n; distance *= 2 {
		to, from := (rank+distance)%n, (rank+n-distance)%n
		rounds = append(rounds, round{
			to:      libmpi.Address{Rank: members[to], Tag: j.proposalTag(contexts[to])},
			from:    libmpi.Address{Rank: members[from], Tag: j.proposalTag(contexts[rank])},
			awaited: from,
		})
	}
	return agreement{group: j.group, grace: j.options.Grace, rounds: rounds, exchange: libmpi.NewSlot()}
}

// moveTo has the ranks agree in shared from now on. All call it between the same two agreements.
func (a *agreement) moveTo(shared *sharedFlags) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.over {
		shared.leave()
	} else {
		a.sharedFlags = shared
	}
}

// end has this rank make no more proposals. The caller holds mu.
func (a *agreement) end() {
	if !a.over && a.sharedFlags != nil {
		a.sharedFlags.leave()
	}
	a.over = true
}

// agree returns the flags of all ranks. Once a call has been rejected, all later ones are.
func (a *agreement) agree(ctx context.Context, slot backend.Slot, own proposal) (_ flags, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for !a.over {
		heard := own
		// No peer can have proposed this call before this rank proposed the last.
		now := renewTimeSlice()
		if now >= a.lateFrom {
			heard.flags |= someLate
		}
		a.lateFrom = now + a.grace/2
		var complete bool
		if a.sharedFlags != nil {
			complete, err = a.gatherShared(ctx, slot, &heard)
		} else {
			complete, err = a.gatherByMessage(ctx, slot, &heard)
		}
		if !complete || heard.flags&rejected != 0 {
			a.end() // a peer that has rejected a call would not answer again
		} else if heard.flags&someLate == 0 {
			return heard.flags, nil
		}
	}
	return rejected, err
}

func (a *agreement) gatherByMessage(ctx context.Context, slot backend.Slot, heard *proposal) (complete bool, err error) {
	w := waiter{slot: slot, grace: a.grace}
	for _, r := range a.rounds {
		done, err := a.exchange.Swap(a.group.messages, heard.words(), r.to, r.from, quickTests)
		if !done && err == nil {
			done, err = w.await(ctx, r.awaited, idle(a.exchange))
		}
		if !done {
			_ = a.exchange.CancelReceive() // the communicator has failed already
			_, _ = a.exchange.Test(quickTests)
			return false, err
		}
		words := a.exchange.Words()
		heard.merge(proposal{words[0], flags(words[1])})
	}
	return true, nil
}

func (p *proposal) words() [2]uint64 { return [2]uint64{p.fingerprint, uint64(p.flags)} }

func (a *agreement) gatherShared(ctx context.Context, slot backend.Slot, heard *proposal) (complete bool, err error) {
	shared, w := a.sharedFlags, waiter{slot: slot, grace: a.grace}
	shared.propose(*heard)
	for rank := range shared.ranks {
		if shared.read(rank, heard, quickReads) {
			continue
		}
		if arrived, err := w.await(ctx, rank, func() (bool, error) {
			if shared.read(rank, heard, quickReads/16) {
				return true, nil
			}
			return false, a.group.parent.Progress() // the peer's last call may need that to end
		}); !arrived {
			return false, err
		}
	}
	return true, nil
}

// A waiter waits for the proposals of one call, and keeps the engine informed.
type waiter struct {
	slot     backend.Slot
	grace    time.Duration
	failedAt time.Time
}

// await waits for a rank's proposal, until the grace period after a failure has passed.
func (w *waiter) await(ctx context.Context, rank int, arrived func() (bool, error)) (bool, error) {
	defer w.slot.Resumed()
	return await(arrived, func() bool {
		if w.failedAt.IsZero() && w.slot.Stalled(ctx, rank) {
			w.failedAt = time.Now()
		}
		return w.failedAt.IsZero() || time.Since(w.failedAt) < w.grace
	})
}

// reject makes a rejection this rank's last proposal. By message, it sends all rounds at once.
func (a *agreement) reject() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.end()
	if a.sharedFlags != nil {
		return
	}
	patient := within(a.grace)
	slots := make([]*libmpi.Slot, len(a.rounds))
	for i, r := range a.rounds {
		slots[i] = libmpi.NewSlot()
		_, _ = slots[i].Swap(a.group.messages, rejection.words(), r.to, libmpi.Nobody, 1) // without it, peers leave after the grace period
	}
	for _, slot := range slots {
		_, _ = await(idle(slot), patient)
		slot.Free()
	}
}

func (a *agreement) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.end()
	a.exchange.Free()
}
