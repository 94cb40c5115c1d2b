package kfac

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/checkpoint"
)

// A snapshot is a copy of this rank's state on the host and in float64, which Save reads and Load overwrites.
// Being a copy, it is out of reach of the transfers in the background, and a Load that fails
// spoils nothing.
type snapshot struct {
	mark       loadMark
	step       int
	damping    [2]float64
	due        bool
	hasSamples bool

	averages, moments *matrix.Dense[float64]
	current, next     savedOutcome

	err error // the first in copying those
}

// savedOutcome has an outcome's doubles in the place of their rounded values.
type savedOutcome struct {
	summary []float64
	data    *matrix.Dense[float64]
}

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
	if p.applier != nil {
		s.current = p.current.save(s, true)
		state["current"] = p.current.entries(s.current)
	}
	if v := p.inverter; v != nil {
		s.next = p.next.save(s, p.due)
		s.hasSamples, s.averages, s.moments = v.hasSamples, s.fetch(v.averages), s.fetch(v.moments)
		averages := p.next.momentEntries(s.moments)
		for _, k := range v.packing.ownedBy(p.peers.Rank()) {
			averages[fmt.Sprintf("%d.%s", k/2, factorNames[k%2])] = inBlock(s.averages, v.packing, k)
		}
		state["next"], state["has_samples"], state["averages"] = p.next.entries(s.next), &s.hasSamples, averages
	}
	switch {
	case p.failure != nil:
		state["failure"] = checkpoint.Torn(fmt.Errorf("the Preconditioner has failed, perhaps halfway through a step: %w", p.failure))
	case s.err != nil:
		state["failure"] = checkpoint.Torn(fmt.Errorf("the Preconditioner's state cannot be read from its device: %w", s.err))
	}
	return state
}

// fetch returns a copy of a row for s.
func (s *snapshot) fetch(row *matrix.Dense[float64]) *matrix.Dense[float64] {
	elements, err := download(context.Background(), row)
	s.err = cmp.Or(s.err, err)
	return asRow(elements)
}

// resume takes over the snapshot if a Load has filled it.
func (p *Preconditioner[T]) resume() {
	s := p.snapshot
	if s == nil || !s.mark.loaded {
		return
	}
	p.snapshot = nil
	p.schedule.step, p.schedule.damping = s.step, s.damping
	freed := p.mem.stream != nil && errors.Is(p.err, engine.ErrClosed)
	if p.failure != nil || freed { // Step and Save both fail
		return
	}
	if err := p.restore(context.Background(), s); err != nil {
		_ = p.fail(err) // the next Step returns it
	}
}

func (p *Preconditioner[T]) restore(ctx context.Context, s *snapshot) error {
	if p.transfers != nil { // both sides have begun those that are under way, since they have taken the same steps
		if err := p.transfers.finish(ctx); err != nil {
			return err
		}
	}
	p.due, p.started = s.due, false
	if p.applier != nil {
		if err := p.current.restore(ctx, s.current); err != nil {
			return err
		}
		if err := p.applier.install(p.current); err != nil {
			return err
		}
	}
	v := p.inverter
	if v == nil {
		return nil
	}
	v.hasSamples = s.hasSamples
	return cmp.Or(p.next.restore(ctx, s.next), matrix.Copy(ctx, v.averages, s.averages), matrix.Copy(ctx, v.moments, s.moments))
}

// save returns zeros for what does not matter, so that all ranks' copies are equal. Its error goes to s.
func (o *outcome[T]) save(s *snapshot, matters bool) savedOutcome {
	saved := savedOutcome{make([]float64, len(o.summary)), matrix.NewDense[float64](1, lenOf(o.data), nil)}
	if matters && s.err == nil {
		copy(saved.summary, o.summary)
		s.err = o.saveData(context.Background(), saved.data)
	}
	return saved
}

func (o *outcome[T]) saveData(ctx context.Context, dst *matrix.Dense[float64]) error {
	if !o.usable() {
		return nil
	}
	data, err := download(ctx, o.data)
	err = cmp.Or(err, matrix.Convert(dst, asRow(data)))
	for k, n := range o.doublePacking.lens {
		if n > 0 {
			err = cmp.Or(err, matrix.Copy(ctx, inRow(dst, o.packing, k), inRow(o.doubles, o.doublePacking, k)))
		}
	}
	return err
}

func (o *outcome[T]) restore(ctx context.Context, s savedOutcome) error {
	copy(o.summary, s.summary)
	if err := o.placeDoubles(); err != nil {
		return err
	}
	data := matrix.NewDense[T](1, lenOf(o.data), nil)
	err := cmp.Or(matrix.Convert(data, s.data), matrix.Copy(ctx, o.data, data))
	for k, n := range o.doublePacking.lens {
		if n > 0 {
			err = cmp.Or(err, matrix.Copy(ctx, inRow(o.doubles, o.doublePacking, k), inRow(s.data, o.packing, k)))
		}
	}
	return err
}

// entries names the parts of s by layer, and not by owner, so that they fit any layout.
func (o *outcome[T]) entries(s savedOutcome) checkpoint.State {
	state := o.momentEntries(colsOf(s.data, o.packing.total, lenOf(s.data)))
	state["summary"] = asRow(s.summary)
	for k, n := range o.packing.lens {
		if n > 0 {
			state[fmt.Sprintf("%d.%s.%s", k/2, factorNames[k%2], o.model[k/2].kind())] = inRow(s.data, o.packing, k)
		}
	}
	return state
}

func (o *outcome[T]) momentEntries(moments *matrix.Dense[float64]) checkpoint.State {
	state := checkpoint.State{}
	for i := range o.model {
		if m := momentsIn(moments, o, i); m != nil {
			state[fmt.Sprintf("%d.moments", i)] = m
		}
	}
	return state
}
