//go:build mpi

package mpi

import (
	"context"
	"sync"
	"time"

	"github.com/lbcomm/lbcomm/engine/internal/libmpi"
	"github.com/lbcomm/lbcomm/engine/internal/progress"
)

// flags are what a vote finds out. A flag that any rank sets reaches all.
type flags uint64

const (
	against     flags = 1 << iota // the ranks disagree, or the communicator has failed
	someInPlace                   // MPI wants that to be true of all ranks or none
	someHuge                      // a buffer exceeds maxBytes
)

// quickTries is how often a rank tests a round before it looks to the engine.
const quickTries = 256

// A poll decides whether a communicator's ranks enter an MPI collective, which
// never returns unless all do.
//
// In round k a rank tells the one 2ᵏ ahead all that it has heard, so every rank
// reaches the same verdict. A vote that has been cast cannot be taken back. So a
// rank whose call fails meanwhile stays for the verdict, and follows it. That comes
// soon, because each rank that hears of the failure vetoes its next vote.
type poll struct {
	mail   libmpi.Comm
	rounds []round

	mu   sync.Mutex // held during a vote or a veto
	slot *libmpi.Slot
	over bool // this rank has cast its last vote
}

type round struct {
	to, from libmpi.Address
	awaited  int // from, as the communicator numbers it
}

func newPoll(j *job, m progress.Membership) poll {
	var rounds []round
	n := len(m.Members)
	for distance := 1; distance < n; distance *= 2 {
		to, from := (m.Rank+distance)%n, (m.Rank+n-distance)%n
		rounds = append(rounds, round{
			to:      libmpi.Address{Rank: m.Members[to], Tag: j.voteTag(m.Contexts[to])},
			from:    libmpi.Address{Rank: m.Members[from], Tag: j.voteTag(m.Contexts[m.Rank])},
			awaited: from,
		})
	}
	return poll{mail: j.mail, rounds: rounds, slot: libmpi.NewSlot()}
}

func (p *poll) close() { p.slot.Free() }

// vote returns the flags of all ranks.
func (p *poll) vote(ctx context.Context, call *progress.Passage, heard flags) (flags, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.over {
		return against, nil
	}
	fingerprint := call.Fingerprint()
	var failedAt time.Time
	for _, r := range p.rounds {
		done, err := p.slot.Swap(p.mail, [2]uint64{fingerprint, uint64(heard)}, r.to, r.from, quickTries)
		if !done && err == nil {
			done, err = await(p.slot, func() bool {
				if failedAt.IsZero() && call.Stalled(ctx, r.awaited) {
					failedAt = time.Now()
				}
				return failedAt.IsZero() || time.Since(failedAt) < grace
			})
			call.Resumed()
		}
		if !done {
			p.over = true
			_ = p.slot.CancelReceive() // the communicator has failed already
			_, _ = p.slot.Test(quickTries)
			return against, err
		}
		words := p.slot.Words()
		if heard |= flags(words[1]); words[0] != fingerprint {
			heard |= against
		}
	}
	return heard, nil
}

// veto casts all rounds of this rank's last vote at once.
func (p *poll) veto() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.over = true
	start := time.Now()
	slots := make([]*libmpi.Slot, len(p.rounds))
	for i, r := range p.rounds {
		slots[i] = libmpi.NewSlot()
		_, _ = slots[i].Swap(p.mail, [2]uint64{0, uint64(against)}, r.to, libmpi.Nobody, 1) // without it, peers leave after grace
	}
	for _, slot := range slots {
		_, _ = await(slot, func() bool { return time.Since(start) < grace })
		slot.Free()
	}
}

// await tests a slot until it is idle, or patient says to stop.
func await(slot *libmpi.Slot, patient func() bool) (done bool, err error) {
	for start := time.Now(); ; libmpi.Pause(time.Since(start)) {
		if done, err = slot.Test(quickTries / 16); done || err != nil || !patient() {
			return done, err
		}
	}
}
