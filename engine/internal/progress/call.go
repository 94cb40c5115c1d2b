package progress

import (
	"math"

	"github.com/lbcomm/lbcomm/engine/internal/diagnosis"
	"github.com/lbcomm/lbcomm/internal/call"
)

const (
	// AnySource is the peer of a receive that takes any. It lies far from the
	// ranks, since -1 is what "no such rank" and an off-by-one come to.
	AnySource = math.MinInt32
	// AnyTag is the tag of a receive that takes any.
	AnyTag = -1
	// MaxTag is the largest tag.
	MaxTag = math.MaxInt32
)

// Call is a valid call. Root is a message's peer, and Count its length.
type Call struct {
	diagnosis.Signature
	Dst, Src []byte

	// Own is schedule.Request's Count.
	Own        int
	Send, Recv call.Blocks // nil Offsets are packed
	Sparse     bool

	Tag     int
	Library bool

	// What success adds to the counters, if Counted. A Recv finds its own bytes.
	Counted        bool
	Sent, Received int64
}

// keepBlocks copies the caller's blocks, which a request may outlive, and spells
// out their offsets.
func (o *op) keepBlocks() {
	if o.Verb < call.GatherV {
		return
	}
	o.blocks = o.blocks[:0]
	if need := 2 * (len(o.Send.Counts) + len(o.Recv.Counts)); need > cap(o.blocks) {
		o.blocks = make([]int, 0, need)
	}
	o.Send, o.Recv = o.keep(o.Send), o.keep(o.Recv)
}

func (o *op) keep(b call.Blocks) call.Blocks {
	n := len(b.Counts)
	if n == 0 {
		return call.Blocks{}
	}
	start := len(o.blocks)
	o.blocks = append(append(o.blocks, b.Counts...), b.Offsets...)
	if b.Offsets == nil {
		offset := 0
		for _, count := range b.Counts {
			o.blocks, offset = append(o.blocks, offset), offset+count
		}
	}
	return call.Blocks{Counts: o.blocks[start:][:n], Offsets: o.blocks[start+n:][:n]}
}
