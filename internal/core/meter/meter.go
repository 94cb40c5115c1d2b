// Package meter counts and times one communicator's calls. Nothing here is safe for
// concurrent use: the counters are plain integers under the lock that a call holds anyway.
package meter

import (
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/stats"
)

// Meter is one communicator's counters. The zero value is ready.
type Meter struct {
	byVerb   [call.NumVerbs]stats.Op
	byName   map[string]*stats.Op
	samplers [call.NumVerbs]sampler
	exact    bool // every call is timed
}

func (m *Meter) counters(verb call.Verb, name string) *stats.Op {
	if name == "" {
		return &m.byVerb[verb]
	}
	return m.named(name)
}

func (m *Meter) named(name string) *stats.Op {
	op := m.byName[name]
	if op == nil {
		if m.byName == nil {
			m.byName = make(map[string]*stats.Op)
		}
		op = new(stats.Op)
		m.byName[name] = op
	}
	return op
}

// Record counts a call that has succeeded and received so many bytes. If it was timed, t has been stopped.
func (m *Meter) Record(v *call.Valid, received int64, t *Timing) {
	if !v.Counted {
		return
	}
	op := m.counters(v.Verb, v.Name)
	op.Calls++
	op.BytesSent += v.Sent
	op.BytesReceived += received
	if t.IsTimed() {
		op.Time += t.Ended - t.Began
		op.Wait += t.Waited
	} else {
		op.Time += m.samplers[v.Verb].head
	}
}

// RecordUntimed is Record for a call that has neither a name nor been timed. It is small enough to inline.
func (m *Meter) RecordUntimed(v *call.Valid, received int64) {
	if v.Counted {
		op := &m.byVerb[v.Verb]
		op.Calls++
		op.BytesSent += v.Sent
		op.BytesReceived += received
		op.Time += m.samplers[v.Verb].head
	}
}

// AddBytes adds bytes, but no call, to an operation's counters.
func (m *Meter) AddBytes(verb call.Verb, name string, sent, received int64) {
	op := m.counters(verb, name)
	op.BytesSent += sent
	op.BytesReceived += received
}

// Snapshot returns the counters.
func (m *Meter) Snapshot() stats.Snapshot {
	total := stats.Snapshot{Barriers: m.byVerb[call.Barrier].Calls}
	add := func(name string, op stats.Op) {
		if op != (stats.Op{}) {
			total = total.Add(stats.Snapshot{
				BytesSent: op.BytesSent, BytesReceived: op.BytesReceived, Time: op.Time, Wait: op.Wait, Ops: map[string]stats.Op{name: op},
			})
		}
	}
	for verb, op := range m.byVerb {
		add(call.Verb(verb).String(), op)
	}
	for name, op := range m.byName {
		add(name, *op)
	}
	return total
}

// Reset zeroes the counters.
func (m *Meter) Reset() { m.byVerb, m.byName = [call.NumVerbs]stats.Op{}, nil }
