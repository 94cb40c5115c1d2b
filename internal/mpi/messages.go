//go:build mpi

package mpi

import (
	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/mpi/libmpi"
)

// payloads moves the large messages of a communicator. The engine's lock guards it.
type payloads struct {
	job   *job
	spare []*request
}

// A request implements backend.Request. The receiver picks an unused tag and asks
// first, so MPI never holds a payload that nobody waits for.
//
// An empty piece follows the payload. MPI cannot cancel a send, and may read its
// buffer after the caller has taken it back, so that piece says that it has not.
type request struct {
	payloads *payloads
	slot     *libmpi.Slot
	peer     int
	ticket   uint64 // the index of its tags
	sending  bool
	rest     []byte // what MPI has not been given yet
	last     bool   // MPI has been given the empty piece
	err      error
}

func (p *payloads) Receive(from int, data []byte) (backend.Request, uint64) {
	ticket, err := p.job.payloadTags.get()
	if err != nil { // its first Test fails the communicator, and no receive has that ticket
		return &request{payloads: p, slot: libmpi.NewSlot(), err: err}, p.job.tags
	}
	return p.start(from, ticket, data, false), ticket
}

func (p *payloads) Send(to int, ticket uint64, data []byte) backend.Request {
	return p.start(to, ticket, data, true)
}

func (p *payloads) start(peer int, ticket uint64, data []byte, sending bool) (r *request) {
	renewTimeSlice()
	if last := len(p.spare) - 1; last >= 0 {
		r, p.spare = p.spare[last], p.spare[:last]
	} else {
		r = &request{payloads: p, slot: libmpi.NewSlot()}
	}
	r.peer, r.ticket, r.sending, r.rest = peer, ticket, sending, data
	r.startPiece()
	return r
}

func (r *request) address(kind int) libmpi.Address {
	return libmpi.Address{Rank: r.peer, Tag: messageTag(kind, r.ticket)}
}

func (r *request) startPiece() {
	piece := r.rest[:min(len(r.rest), r.payloads.job.options.MaxBytes)]
	r.rest, r.last = r.rest[len(piece):], len(piece) == 0
	if r.sending {
		r.err = r.slot.Send(r.payloads.job.messages, piece, r.address(payloadTags))
	} else {
		r.err = r.slot.Receive(r.payloads.job.messages, piece, r.address(payloadTags))
	}
}

func (r *request) Test() (done bool, _ error) {
	for r.err == nil {
		done, r.err = r.slot.Test(4)
		if !done || r.last {
			return done, r.err
		}
		r.startPiece()
	}
	return false, r.err
}

func (r *request) Finish() {
	if !r.sending {
		r.payloads.job.payloadTags.put(r.ticket)
	}
	r.rest = nil
	r.payloads.spare = append(r.payloads.spare, r)
}

func (r *request) Cancel() {
	switch {
	case r.err != nil:
		r.slot.Free()
	case r.sending:
		r.cancelSend()
	default:
		r.cancelReceive()
	}
}

// cancelReceive waits without limit, since MPI goes on writing a receive that has
// matched. Then it tells the sender that nothing more will be read.
// Here and in cancelSend errors are dropped, as the message has one already.
func (r *request) cancelReceive() {
	defer r.slot.Free()
	_ = r.slot.CancelReceive()
	if done, _ := await(idle(r.slot), forever); done {
		_ = r.slot.Send(r.payloads.job.messages, nil, r.address(cancelTags))
		_, _ = await(idle(r.slot), within(r.payloads.job.options.Grace))
	}
}

// cancelSend waits for the grace period. A receiver that is slower may need this rank's MPI to
// end the transfer, so a goroutine takes over, for as long as MPI is in use.
func (r *request) cancelSend() {
	cancellation := libmpi.NewSlot()
	_ = cancellation.Receive(r.payloads.job.messages, nil, r.address(cancelTags))
	test := func() (ended bool, _ error) {
		if sent, _ := r.slot.Test(1); !sent {
			if cancelled, _ := cancellation.Test(1); !cancelled {
				return false, nil
			}
			r.slot.AbandonSend()
		}
		_ = cancellation.CancelReceive()
		return cancellation.Test(1)
	}
	free := func() {
		r.slot.Free()
		cancellation.Free()
	}
	if ended, _ := await(test, within(r.payloads.job.options.Grace)); ended {
		free()
		return
	}
	go func() {
		defer free()
		_, _ = await(whileInUse(test), forever)
	}()
}

func (p *payloads) close() {
	for _, r := range p.spare {
		r.slot.Free()
	}
	p.spare = nil
}
