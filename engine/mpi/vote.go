//go:build mpi

package mpi

import (
	"context"
	"sync"
	"time"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/mpi/libmpi"
)

// flags are what a vote finds out. A flag that any rank sets reaches all.
type flags uint64

const (
	against     flags = 1 << iota // the ranks disagree, or the communicator has failed
	someInPlace                   // MPI wants that to be true of all ranks or none
	someHuge                      // a buffer exceeds maxBytes
	someLate                      // another rank may have given up on this one
)

// A ballot is a rank's call, and the flags that it knows of.
type ballot struct {
	fingerprint uint64
	flags       flags
}

var veto = ballot{flags: against}

func (b *ballot) merge(other ballot) {
	if b.flags |= other.flags; other.fingerprint != b.fingerprint {
		b.flags |= against
	}
}

// How often a rank looks for a ballot before it looks to the engine. Each is some microseconds.
const (
	quickTests = 256
	quickReads = 4096
)

// A poll decides whether a communicator's ranks enter an MPI collective, which
// never returns unless all do.
//
// In round k a rank tells the one 2ᵏ ahead all that it has heard, so every rank
// reaches the same verdict. Ranks that have a board read all ballots there instead.
//
// A vote that has been cast cannot be taken back. So a rank whose call fails
// meanwhile stays for the verdict, and follows it. That comes soon, because each
// rank that hears of the failure vetoes its next vote. Only for a dead or frozen
// peer does a rank give up, after grace. If that peer thaws, it must not act on the
// ballot left behind, so a vote to which any rank may be so late is taken again.
type poll struct {
	fabric *fabric
	rounds []round

	mu       sync.Mutex // guards the rest, and is held during a vote
	slot     *libmpi.Slot
	board    *board
	lateFrom time.Duration // by trace.Now
	over     bool          // this rank has cast its last vote
}

type round struct {
	to, from libmpi.Address
	awaited  int // from, as the communicator numbers it
}

func newPoll(j *job, rank int, members []int, contexts []uint32) poll {
	var rounds []round
	n := len(members)
	for distance := 1; distance < n; distance *= 2 {
		to, from := (rank+distance)%n, (rank+n-distance)%n
		rounds = append(rounds, round{
			to:      libmpi.Address{Rank: members[to], Tag: j.voteTag(contexts[to])},
			from:    libmpi.Address{Rank: members[from], Tag: j.voteTag(contexts[rank])},
			awaited: from,
		})
	}
	return poll{fabric: j.fabric, rounds: rounds, slot: libmpi.NewSlot()}
}

// moveTo has the later votes take place on b. All ranks call it between the same two.
func (p *poll) moveTo(b *board) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.over {
		b.leave()
	} else {
		p.board = b
	}
}

// end has this rank cast no more votes. The caller holds mu.
func (p *poll) end() {
	if !p.over && p.board != nil {
		p.board.leave()
	}
	p.over = true
}

// vote returns the flags of all ranks. Once a vote has gone against, all do.
func (p *poll) vote(ctx context.Context, call backend.Slot, own ballot) (_ flags, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.over {
		heard := own
		// No peer can have cast this vote before this rank cast the last.
		now := renewTimeSlice()
		if now >= p.lateFrom {
			heard.flags |= someLate
		}
		p.lateFrom = now + grace/2
		var complete bool
		if p.board != nil {
			complete, err = p.tallyBoard(ctx, call, &heard)
		} else {
			complete, err = p.tallyRounds(ctx, call, &heard)
		}
		if !complete || heard.flags&against != 0 {
			p.end() // a peer that has vetoed would not answer again
		} else if heard.flags&someLate == 0 {
			return heard.flags, nil
		}
	}
	return against, err
}

func (p *poll) tallyRounds(ctx context.Context, call backend.Slot, heard *ballot) (complete bool, err error) {
	w := vigil{call: call}
	for _, r := range p.rounds {
		done, err := p.slot.Swap(p.fabric.mail, heard.words(), r.to, r.from, quickTests)
		if !done && err == nil {
			done, err = w.keep(ctx, r.awaited, idle(p.slot))
		}
		if !done {
			_ = p.slot.CancelReceive() // the communicator has failed already
			_, _ = p.slot.Test(quickTests)
			return false, err
		}
		words := p.slot.Words()
		heard.merge(ballot{words[0], flags(words[1])})
	}
	return true, nil
}

func (b *ballot) words() [2]uint64 { return [2]uint64{b.fingerprint, uint64(b.flags)} }

func (p *poll) tallyBoard(ctx context.Context, call backend.Slot, heard *ballot) (complete bool, err error) {
	b, w := p.board, vigil{call: call}
	b.cast(*heard)
	for rank := range b.seats {
		if b.read(rank, heard, quickReads) {
			continue
		}
		if arrived, err := w.keep(ctx, rank, func() (bool, error) {
			if b.read(rank, heard, quickReads/16) {
				return true, nil
			}
			return false, p.fabric.parent.Progress() // the peer's last call may need that to end
		}); !arrived {
			return false, err
		}
	}
	return true, nil
}

// A vigil is one vote's waiting, of which the engine is kept informed.
type vigil struct {
	call     backend.Slot
	failedAt time.Time
}

// keep waits for a rank's ballot, until grace after the communicator has failed.
func (w *vigil) keep(ctx context.Context, rank int, arrived func() (bool, error)) (bool, error) {
	defer w.call.Resumed()
	return await(arrived, func() bool {
		if w.failedAt.IsZero() && w.call.Stalled(ctx, rank) {
			w.failedAt = time.Now()
		}
		return w.failedAt.IsZero() || time.Since(w.failedAt) < grace
	})
}

// resign casts a veto as this rank's last vote: by message, all its rounds at once.
func (p *poll) resign() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.end(); p.board != nil {
		return
	}
	patient := within(grace)
	slots := make([]*libmpi.Slot, len(p.rounds))
	for i, r := range p.rounds {
		slots[i] = libmpi.NewSlot()
		_, _ = slots[i].Swap(p.fabric.mail, veto.words(), r.to, libmpi.Nobody, 1) // without it, peers leave after grace
	}
	for _, slot := range slots {
		_, _ = await(idle(slot), patient)
		slot.Free()
	}
}

func (p *poll) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.end()
	p.slot.Free()
}
