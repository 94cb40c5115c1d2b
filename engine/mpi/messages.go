//go:build mpi

package mpi

import (
	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/mpi/libmpi"
)

// post is a communicator's payloads. The engine's lock guards it.
type post struct {
	fabric *fabric
	spare  []*flight
}

// A flight implements backend.Request. The receiver picks an unused tag and asks
// first, so MPI never holds a payload that nobody waits for.
//
// An empty piece follows the payload. MPI cannot cancel a send, and may read its
// buffer after the caller has taken it back, so that piece says that it has not.
type flight struct {
	post    *post
	slot    *libmpi.Slot
	peer    int
	ticket  uint64 // the index of its tags
	sending bool
	rest    []byte // what MPI has not been given yet
	last    bool   // MPI has been given the empty piece
	err     error
}

func (p *post) Receive(from int, data []byte) (backend.Request, uint64) {
	ticket, err := p.fabric.payloadTags.get()
	if err != nil { // its first Test fails the communicator, and no receive has that ticket
		return &flight{post: p, slot: libmpi.NewSlot(), err: err}, p.fabric.tags
	}
	return p.launch(from, ticket, data, false), ticket
}

func (p *post) Send(to int, ticket uint64, data []byte) backend.Request {
	return p.launch(to, ticket, data, true)
}

func (p *post) launch(peer int, ticket uint64, data []byte, sending bool) (f *flight) {
	renewTimeSlice()
	if last := len(p.spare) - 1; last >= 0 {
		f, p.spare = p.spare[last], p.spare[:last]
	} else {
		f = &flight{post: p, slot: libmpi.NewSlot()}
	}
	f.peer, f.ticket, f.sending, f.rest = peer, ticket, sending, data
	f.startPiece()
	return f
}

func (f *flight) address(kind int) libmpi.Address {
	return libmpi.Address{Rank: f.peer, Tag: mailTag(kind, f.ticket)}
}

func (f *flight) startPiece() {
	piece := f.rest[:min(len(f.rest), maxBytes)]
	f.rest, f.last = f.rest[len(piece):], len(piece) == 0
	if f.sending {
		f.err = f.slot.Send(f.post.fabric.mail, piece, f.address(payloadTags))
	} else {
		f.err = f.slot.Receive(f.post.fabric.mail, piece, f.address(payloadTags))
	}
}

func (f *flight) Test() (done bool, _ error) {
	for f.err == nil {
		if done, f.err = f.slot.Test(4); !done || f.last {
			return done, f.err
		}
		f.startPiece()
	}
	return false, f.err
}

func (f *flight) Finish() {
	if !f.sending {
		f.post.fabric.payloadTags.put(f.ticket)
	}
	f.rest = nil
	f.post.spare = append(f.post.spare, f)
}

func (f *flight) Cancel() {
	switch {
	case f.err != nil:
		f.slot.Free()
	case f.sending:
		f.cancelSend()
	default:
		f.cancelReceive()
	}
}

// cancelReceive waits without limit, since MPI goes on writing a receive that has
// matched. Then it tells the sender that nothing more will be read.
// Here and in cancelSend errors are dropped, as the message has one already.
func (f *flight) cancelReceive() {
	defer f.slot.Free()
	_ = f.slot.CancelReceive()
	if done, _ := await(idle(f.slot), forever); done {
		_ = f.slot.Send(f.post.fabric.mail, nil, f.address(cancelTags))
		_, _ = await(idle(f.slot), within(grace))
	}
}

// cancelSend waits for grace. A receiver that is slower may need this rank's MPI to
// end the transfer, so a goroutine takes over, for as long as MPI is in use.
func (f *flight) cancelSend() {
	notice := libmpi.NewSlot()
	_ = notice.Receive(f.post.fabric.mail, nil, f.address(cancelTags))
	test := func() (ended bool, _ error) {
		if sent, _ := f.slot.Test(1); !sent {
			if cancelled, _ := notice.Test(1); !cancelled {
				return false, nil
			}
			f.slot.AbandonSend()
		}
		_ = notice.CancelReceive()
		return notice.Test(1)
	}
	free := func() {
		f.slot.Free()
		notice.Free()
	}
	if ended, _ := await(test, within(grace)); ended {
		free()
		return
	}
	go func() {
		defer free()
		_, _ = await(whileInUse(test), forever)
	}()
}

func (p *post) close() {
	for _, f := range p.spare {
		f.slot.Free()
	}
	p.spare = nil
}
