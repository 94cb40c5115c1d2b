package kfac

import (
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/trainer/checkpoint"
)

// A snapshot is a copy of this rank's state in float64, which Save reads and Load overwrites.
// Being a copy, it is out of reach of the transfers in the background, and a Load that fails
// spoils nothing.
type snapshot struct {
	mark       loadMark
	step       int
	damping    [2]float64
	due        bool
	hasSamples bool

	averages, moments []float64
	current, next     savedOutcome
}

// savedOutcome has an outcome's doubles in the place of their rounded values.
type savedOutcome struct{ summary, data []float64 }

// loadMark tells a snapshot that was loaded from one that was saved. Load assigns values
// only once it has succeeded. The version also keeps it from being a zero value, for which no
// marshaler is called.
type loadMark struct {
	version byte
	loaded  bool
}

const stateVersion = 1

func (m *loadMark) MarshalBinary() ([]byte, error) { return []byte{m.version}, nil }

func (m *loadMark) UnmarshalBinary(data []byte) error {
	if !slices.Equal(data, []byte{stateVersion}) {
		return fmt.Errorf("the K-FAC state has version %v; want [%d]", data, stateVersion)
	}
	*m = loadMark{version: stateVersion, loaded: true}
	return nil
}

// CheckpointState makes p a [checkpoint.Source]. The communicator of Save or Load holds both
// sides of the trainer, and with AcrossTrainers all trainers, and its ranks have called Step equally
// often. The state has the step's number, the dampings, the running averages, and the decomposed
// factors that are in use or under way. It loads on any layout, for layers of the same shapes and
// methods in the same order. The Config is not saved. Once p has failed, so does Save.
//
// The result is a copy, and serves one Save or Load before the next Step. So put p itself in a State.
func (p *Preconditioner[T]) CheckpointState() checkpoint.State {
	p.resume()
	s := &snapshot{mark: loadMark{version: stateVersion}, step: p.schedule.step, damping: p.schedule.damping, due: p.due}
	p.snapshot = s
	state := checkpoint.State{"version": &s.mark, "step": &s.step, "damping": &s.damping, "due": &s.due}
	if p.failure != nil {
		state["failure"] = checkpoint.Torn(fmt.Errorf("the Preconditioner has failed, perhaps halfway through a step: %w", p.failure))
	}
	if p.applier != nil {
		s.current = p.current.save(true)
		state["current"] = p.current.entries(s.current)
	}
	v := p.inverter
	if v == nil {
		return state
	}
	s.next = p.next.save(p.due)
	s.hasSamples, s.averages, s.moments = v.hasSamples, slices.Clone(v.averages), slices.Clone(v.moments)
	averages := p.next.momentEntries(s.moments)
	for _, k := range v.packing.ownedBy(p.peers.Rank()) {
		averages[fmt.Sprintf("%d.%s", k/2, factorNames[k%2])] = asRow(inBlock(s.averages, v.packing, k))
	}
	state["next"], state["has_samples"], state["averages"] = p.next.entries(s.next), &s.hasSamples, averages
	return state
}

// resume takes over the snapshot if a Load has filled it. The new next outcome
// has memory of its own, since a transfer may still use the old one's.
func (p *Preconditioner[T]) resume() {
	s := p.snapshot
	if s == nil || !s.mark.loaded {
		return
	}
	p.snapshot = nil
	p.schedule.step, p.schedule.damping = s.step, s.damping
	p.next, p.due, p.started = p.next.blank(), s.due, false
	if p.applier != nil {
		p.current.restore(s.current)
		p.applier.install(p.current)
	}
	if v := p.inverter; v != nil {
		p.next.restore(s.next)
		v.hasSamples, v.averages, v.moments = s.hasSamples, s.averages, s.moments
	}
}

// save returns zeros for what does not matter, so that all ranks' copies are equal.
func (o *outcome[T]) save(matters bool) savedOutcome {
	s := savedOutcome{make([]float64, len(o.summary)), make([]float64, len(o.data))}
	if !matters {
		return s
	}
	copy(s.summary, o.summary)
	if o.usable() {
		convert(s.data, o.data)
		for k := range o.packing.lens {
			copy(inBuffer(s.data, o.packing, k), inBuffer(o.doubles, o.doublePacking, k))
		}
	}
	return s
}

func (o *outcome[T]) restore(s savedOutcome) {
	copy(o.summary, s.summary)
	convert(o.data, s.data)
	o.placeDoubles()
	for k := range o.packing.lens {
		copy(inBuffer(o.doubles, o.doublePacking, k), inBuffer(s.data, o.packing, k))
	}
}

// entries names the parts of s by layer, and not by owner, so that they fit any layout.
func (o *outcome[T]) entries(s savedOutcome) checkpoint.State {
	state := o.momentEntries(s.data[o.packing.total:])
	state["summary"] = asRow(s.summary)
	for k, n := range o.packing.lens {
		if n > 0 {
			state[fmt.Sprintf("%d.%s.%s", k/2, factorNames[k%2], o.model[k/2].kind())] = asRow(inBuffer(s.data, o.packing, k))
		}
	}
	return state
}

func (o *outcome[T]) momentEntries(moments []float64) checkpoint.State {
	state := checkpoint.State{}
	for i := range o.model {
		if m := momentsIn(moments, o, i); m != nil {
			state[fmt.Sprintf("%d.moments", i)] = m
		}
	}
	return state
}
