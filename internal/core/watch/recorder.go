package watch

import (
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/watch/diagnosis"
)

// RecordedCalls is how many collectives a Recorder keeps.
const RecordedCalls = 64

// A Recorder is the flight recorder of a communicator's latest collectives. A rank that
// only sent can be well ahead of the one that finds out that they disagreed.
type Recorder [RecordedCalls]struct {
	seq       uint64
	digest    uint64
	signature call.Signature
}

// Add notes that collective seq has ended.
func (r *Recorder) Add(seq uint64, v *call.Valid) {
	entry := &r[seq%RecordedCalls]
	entry.seq = seq
	if entry.digest != v.Digest {
		entry.digest, entry.signature = v.Digest, v.Signature
	}
}

// Recall returns how this rank made collective seq, or nil if it does not remember.
func (r *Recorder) Recall(seq uint64) *diagnosis.Call {
	if entry := &r[seq%RecordedCalls]; entry.seq == seq && seq > 0 {
		return &diagnosis.Call{Signature: entry.signature}
	}
	return nil
}
