package progress

import (
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/lbcomm/lbcomm/engine/internal/diagnosis"
)

// A recorder keeps a group's latest collectives, since a rank that only sent can
// be well ahead of the one that finds out that they disagreed.
type recorder [64]struct {
	seq       uint64
	hash      uint64
	signature diagnosis.Signature
}

func (r *recorder) add(o *op) {
	entry := &r[o.seq%uint64(len(r))]
	if entry.seq = o.seq; entry.hash != o.hash {
		entry.hash, entry.signature = o.hash, o.Signature
	}
}

// recall returns how this rank made call seq, if it has and remembers.
func (g *Group) recall(seq uint64) *diagnosis.Call {
	if i := slices.IndexFunc(g.calls.all(), func(o *op) bool { return o.seq == seq }); i >= 0 {
		o := g.calls.all()[i]
		return &diagnosis.Call{Signature: o.Signature, Site: o.site.String()}
	}
	if entry := &g.recorder[seq%uint64(len(g.recorder))]; entry.seq == seq && seq > 0 {
		return &diagnosis.Call{Signature: entry.signature}
	}
	return nil
}

// A site is the stack of a call. Taking it costs as much as a small collective,
// so a blocking call does so only when it is about to sleep.
type site [20]uintptr

func callSite() *site {
	s := new(site)
	runtime.Callers(2, s[:])
	return s
}

// noteSite records where the goroutine that waits for o made its call.
func (g *Group) noteSite(o *op) {
	if o == g.inner {
		o = g.calls.front()
	}
	if o.site == nil {
		o.site = &o.ownSite
		clear(o.site[runtime.Callers(2, o.site[:]):])
	}
}

// String returns the innermost place outside the library, or nothing.
func (s *site) String() string {
	if s == nil {
		return ""
	}
	for frames, more := runtime.CallersFrames(s[:]), true; more; {
		var frame runtime.Frame
		if frame, more = frames.Next(); frame.File != "" && !inLibrary(frame) {
			return fmt.Sprintf("%s:%d", filepath.Base(frame.File), frame.Line)
		}
	}
	return ""
}

func inLibrary(frame runtime.Frame) bool {
	within, ours := strings.CutPrefix(frame.Function, "github.com/lbcomm/lbcomm/")
	if !ours {
		return strings.HasPrefix(frame.Function, "runtime.")
	}
	return !strings.HasPrefix(within, "examples/") && !strings.HasSuffix(frame.File, "_test.go")
}

// describe returns the call as a phrase: `allreduce #41 on "trainer 1" (train.go:88)`.
func (o *op) describe() string {
	text := o.Operation()
	switch {
	case o.Verb.Collective():
		text += fmt.Sprintf(" #%d", o.seq)
	case o.Root != AnySource:
		text += fmt.Sprintf(" with rank %d", o.group.Members[o.Root])
	}
	text += fmt.Sprintf(" on %q", o.group.Name)
	if at := o.site.String(); at != "" {
		text += " (" + at + ")"
	}
	return text
}

// doing lists the first few calls that the rank is in.
func (e *Endpoint) doing() string {
	var calls []string
	for _, g := range e.groups {
		if o := g.calls.front(); o != nil {
			calls = append(calls, o.describe())
		}
		if g.endShrink != nil {
			calls = append(calls, g.describeShrink())
		}
		if len(g.pending) > 0 {
			calls = append(calls, g.pending[0].describe())
		}
	}
	slices.Sort(calls)
	return strings.Join(calls[:min(len(calls), 4)], " and ")
}

// status is the rank's line when the launcher asks. It takes the lock.
func (e *Endpoint) status() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	doing := e.doing()
	if doing == "" {
		return "in no communication call"
	}
	var suspects []diagnosis.Suspect
	for _, g := range e.groups {
		suspects = slices.Concat(suspects, g.callInquiry.suspects, g.messageInquiry.suspects)
	}
	if _, why := diagnosis.Accuse(suspects); why != "" {
		return "in " + doing + ": " + why
	}
	return "in " + doing
}
