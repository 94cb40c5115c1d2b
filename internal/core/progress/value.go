package progress

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/codec"
)

// ReceiveValue makes an Encoded receive, and returns the message. The buffer is made when
// the two match, because after a Probe another goroutine could take the message first.
func (g *Group) ReceiveValue(ctx context.Context, s *call.Spec) (encoding []byte, status call.Status, err error) {
	e := g.e
	e.mu.Lock()
	o, err := g.newOp(s)
	if err != nil {
		e.mu.Unlock()
		return nil, status, g.Refuse(s.Verb, s.Operation(), err)
	}
	g.submit(ctx, o, false)
	if !o.done {
		e.await(ctx, o)
	}
	err = o.err()
	if err == nil {
		encoding, status = o.Dst, o.result
	}
	e.recycle(o)
	e.unlock()
	return encoding, status, e.announced(err)
}

// makeRoom gives a receive the buffer for a message, if that is a value of the type that it expects.
func (o *op) makeRoom(sent call.Envelope) bool {
	if !o.Envelope.IsSameValue(sent) || sent.Count > codec.MaxSize {
		return false
	}
	o.Dst = make([]byte, sent.Count)
	return true
}

// describeRoom returns what a receive can take, as a phrase.
func (o *op) describeRoom() string {
	if o.Encoded {
		return "a value of type " + o.Detail
	}
	return o.Envelope.Describe()
}
