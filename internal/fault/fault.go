// Package fault describes why a call failed, in a form that crosses the wire, and
// turns that into the error that a user sees.
package fault

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lbcomm/lbcomm/internal/runs"
)

// Kind selects the sentinel that a Fault matches.
type Kind uint8

// The kinds.
const (
	Aborted Kind = iota
	Invalid
	Mismatch
	PeerLost
	Closed
	TimedOut
	Canceled
	numKinds
)

// Fault is a failure. It is never changed once made.
type Fault struct {
	Kind  Kind
	Op    string // the call that failed first; empty if the cause lies outside any
	Seq   uint64 // that call's number on its communicator; 0 if it is no collective
	Ranks []int  // the world ranks at fault, ascending
	Text  string
	Cause error `json:"-"` // known only on the rank where it began

	// First is the failure on which a rank closed or exited, if that brought this one about.
	First *Fault `json:",omitzero"`
	// Finished is how many collectives the rank that announced it had completed.
	Finished uint64 `json:",omitzero"`
}

// maxText keeps a user's long cause from outgrowing a control message.
const maxText = 4096

// New returns a Fault that lies outside any call.
func New(kind Kind, ranks []int, format string, args ...any) *Fault {
	text := fmt.Sprintf(format, args...)
	if len(text) > maxText {
		text = strings.ToValidUTF8(text[:maxText], "") + "…"
	}
	return &Fault{Kind: kind, Ranks: slices.Compact(slices.Sorted(slices.Values(ranks))), Text: text}
}

// In returns f as the failure of a call, unless it already is one's.
func (f *Fault) In(op string, seq uint64) *Fault {
	if f.Op != "" {
		return f
	}
	named := *f
	named.Op, named.Seq = op, seq
	return &named
}

// Because returns f with the error behind it.
func (f *Fault) Because(cause error) *Fault {
	caused := *f
	caused.Cause = cause
	return &caused
}

// After returns f, a rank's departure, as the consequence of the failure on which
// it left, whose ranks take the blame. With nil it returns f.
func (f *Fault) After(first *Fault) *Fault {
	if first == nil {
		return f
	}
	later := *f
	later.Ranks, later.Text, later.First = first.Ranks, f.Text+" after a failure: "+first.Text, first
	return &later
}

// RankList spells ascending ranks for a message: "rank 2", "ranks 0,1,4-9".
func RankList(ranks []int) string { return runs.Of("rank", ranks) }
