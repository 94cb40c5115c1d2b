//go:build mpi

package mpi

import (
	"time"

	"github.com/lbcomm/lbcomm/engine/internal/libmpi"
	"github.com/lbcomm/lbcomm/engine/internal/progress"
)

// post is a communicator's payloads. The engine's lock guards it.
type post struct {
	fabric *fabric
	spare  []*flight
	// giveUp ends the grace of the flights that one failure cuts short.
	giveUp time.Time
}

// A flight implements progress.Flight. The receiver picks a fresh tag and asks
// first, so MPI never holds a payload that nobody waits for.
type flight struct {
	post    *post
	slot    *libmpi.Slot
	peer    libmpi.Address
	sending bool
	rest    []byte // what MPI has not been given yet
	err     error
}

func (p *post) Receive(from int, data []byte) (progress.Flight, uint64) {
	tag := p.fabric.newPayloadTag()
	return p.launch(libmpi.Address{Rank: from, Tag: tag}, data, false), uint64(tag)
}

func (p *post) Send(to int, ticket uint64, data []byte) progress.Flight {
	return p.launch(libmpi.Address{Rank: to, Tag: int(ticket)}, data, true)
}

func (p *post) launch(peer libmpi.Address, data []byte, sending bool) (f *flight) {
	renewTimeSlice()
	if last := len(p.spare) - 1; last >= 0 {
		f, p.spare = p.spare[last], p.spare[:last]
	} else {
		f = &flight{post: p, slot: libmpi.NewSlot()}
	}
	f.peer, f.sending, f.rest = peer, sending, data
	f.startPiece()
	return f
}

func (f *flight) startPiece() {
	piece := f.rest[:min(len(f.rest), maxBytes)]
	if f.rest = f.rest[len(piece):]; f.sending {
		f.err = f.slot.Send(f.post.fabric.mail, piece, f.peer)
	} else {
		f.err = f.slot.Receive(f.post.fabric.mail, piece, f.peer)
	}
}

func (f *flight) Test() (done bool, _ error) {
	if f.err == nil {
		done, f.err = f.slot.Test(4)
	}
	if done && len(f.rest) > 0 {
		f.startPiece()
		return false, f.err
	}
	return done, f.err
}

func (f *flight) End() {
	p := f.post
	if !f.slot.Idle() && f.err == nil && f.slot.CancelReceive() == nil {
		if time.Since(p.giveUp) > grace {
			p.giveUp = time.Now().Add(grace)
		}
		_, _ = await(idle(f.slot), func() bool { return time.Now().Before(p.giveUp) }) // the message has its error
	}
	if f.rest = nil; f.slot.Idle() {
		p.spare = append(p.spare, f)
	} else {
		f.slot.Free()
	}
}

func (p *post) close() {
	for _, f := range p.spare {
		f.slot.Free()
	}
	p.spare = nil
}
