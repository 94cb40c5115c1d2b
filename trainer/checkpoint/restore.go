package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// ErrNoCopy means that the ranks together hold no whole state of any one step. All ranks get it
// from [Restore], which has then changed nothing, and the program falls back on [Load].
var ErrNoCopy = errors.New("no copy of the state has survived")

const restoreOp = "checkpoint.Restore"

// Restore follows [lbcomm.Manager.Heal], and is a collective on m.World(). It gives the ranks in
// m.Replaced() their entries of s from ranks that hold the same elements under the same names,
// in any layout. At a job's start it does nothing.
//
// Survivors may stand at different steps. The integers in s, such as a count of steps, tell them
// apart. Restore takes the latest step of which the survivors hold everything, and fills the ranks
// at other steps too. So ranks that must stand at one step pass a count under one name, and a rank
// whose state is halfway between two steps passes a [Torn] mark. Copies of one step that differ
// are never used: the error is then [engine.ErrMismatch] as well as [ErrNoCopy]. What differs from
// rank to rank, such as a seed, needs a name for each rank.
//
// Trainers that stand at one step with different content are each restored from their own ranks.
// A whole trainer at another step is overwritten only if a [Save] on m.World() has shown that the
// trainers are replicas. Those with models of their own should put their index in all names.
//
// Restore takes the survivors' entries as they are. For entries that they have made anew since
// Heal, such as an optimizer, use [RestoreFrom].
//
// If another rank dies during Restore or Load, heal and restore again. A rank that has not been
// filled completely is filled then, though Replaced no longer lists it.
func Restore(ctx context.Context, m *lbcomm.Manager, s State) error {
	return restoreOn(ctx, m, s, nil, true)
}

// RestoreFrom is [Restore] for a state that has been built anew on m's communicators, as
// optimizers and distributed matrices must be. It fills s on every rank, and takes the copies
// from old: the state that the rank had before Heal, or nil if it has none. The two may share
// entries. Keep old until s has been filled.
//
// At a job's start no rank has an old state, so the error is [ErrNoCopy].
func RestoreFrom(ctx context.Context, m *lbcomm.Manager, s, old State) error {
	return restoreOn(ctx, m, s, old, false)
}

func restoreOn(ctx context.Context, m *lbcomm.Manager, s, old State, inPlace bool) error {
	if m == nil || m.World() == nil {
		return fault.Local(fault.Invalid, restoreOp, errors.New("the Manager does not come from package lbcomm's constructors"))
	}
	r := restorer{
		collective: &collective{ctx: ctx, comm: m.World(), op: restoreOp, chunkBytes: chunkBytes},
		replaced:   slices.Contains(m.Replaced(), m.World().Rank()), trainer: m.TrainerIndex(), inPlace: inPlace,
	}
	return r.guard(func() error { return r.run(s, old) })
}

// A restorer is one rank's side of a Restore. It reads the copies twice: first to find a set of
// ranks whose copies are complete and equal, and only then to write anything.
type restorer struct {
	*collective
	replaced bool
	trainer  int
	inPlace  bool // the state that is filled is also the one that has the copies

	wanted    []*entry   // to be filled
	held      []*entry   // this rank's copies; none unless it is fit to give them
	names     []*tensor  // that any rank wants
	standings []standing // of all ranks
}

func (r *restorer) run(s, old State) error {
	kept, oldErr := flatten(old) // first, since a Source that is in both expects its last State to be filled
	fresh, err := flatten(s)
	if r.inPlace {
		kept = fresh
	}
	if err := r.comm.Agree(r.ctx, r.op, engine.Proposal{Invalid: cmp.Or(err, oldErr)}); err != nil {
		return err
	}
	if r.inPlace && !r.validity().Healed() {
		return nil
	}
	r.wanted = fresh.entries
	if err := r.survey(kept); err != nil || len(r.names) == 0 {
		return err
	}
	if err := r.checkComparable(); err != nil {
		return err
	}
	if err := r.checkValues(); err != nil {
		return err
	}
	var first error
	for sources := range candidates(r.standings) {
		err := r.takeFrom(sources)
		// After copies that differ, those of an earlier step might only be too few to show it.
		if !errors.Is(err, ErrNoCopy) || errors.Is(err, engine.ErrMismatch) {
			return err
		}
		first = cmp.Or(first, err)
	}
	return cmp.Or(first, r.noCopy(nil, "no rank has a whole state"))
}

// takeFrom fills the ranks from the sources, or returns ErrNoCopy and changes nothing.
func (r *restorer) takeFrom(sources []bool) error {
	apart := r.mayHaveOwnModels()
	if apart {
		if err := r.checkTrainers(sources); err != nil {
			return err
		}
	}
	copies, err := r.verify(sources)
	if err == nil {
		return r.fill(copies, sources[r.comm.Rank()])
	}
	if apart && errors.Is(err, ErrNoCopy) && errors.Is(err, engine.ErrMismatch) {
		if err := r.takeWithinTrainers(sources); !errors.Is(err, ErrNoCopy) {
			return err
		}
	}
	return err
}

// survey finds what the ranks want, and where each stands.
func (r *restorer) survey(kept contents) (err error) {
	r.names, err = r.catalog(r.wanted, (*entry).describe)
	if err != nil {
		return err
	}
	wanted := byName(r.names)
	held := slices.DeleteFunc(slices.Clone(kept.entries), func(e *entry) bool { return wanted[e.Name] == nil })
	own := standing{Trainer: r.trainer, Shared: r.namesAreShared(), Unfit: r.unfitness(held, kept.torn)}
	if own.Unfit == "" {
		r.held, own.Counts = held, countsOf(held)
	}
	if err := r.conclude(each(r.held, func(e *entry) error { return e.encode(r.ctx) })); err != nil {
		return err
	}
	r.standings, err = lbcomm.AllGather(r.ctx, r.comm, own)
	if err == nil && r.areReplicas() { // the new ranks may outlive those that know it
		for _, t := range r.names {
			r.share(t)
		}
	}
	return err
}

// unfitness says why this rank's entries are no copies, or returns "".
func (r *restorer) unfitness(held []*entry, torn error) string {
	streamErr := syncStreams(r.ctx, held)
	if streamErr != nil {
		r.setWhole(held, false) // a stream tells of its failure only once
	}
	switch {
	case r.replaced:
		return "is new"
	case len(held) == 0:
		return "has no state"
	case streamErr != nil:
		return "has a stream that has skipped work (" + streamErr.Error() + ")"
	case slices.ContainsFunc(held, func(e *entry) bool { return !r.validity().Whole(e.Name) }):
		return "was not filled completely after an earlier failure"
	case torn != nil:
		return "is between two steps (" + torn.Error() + ")"
	}
	return ""
}

// verify returns the tensors that the sources hold, if those are all that is wanted, have no
// gaps, and are equal where they overlap.
func (r *restorer) verify(sources []bool) (map[string]*tensor, error) {
	var own []*entry
	if sources[r.comm.Rank()] {
		own = r.held
	}
	tensors, err := r.catalog(own, (*entry).describe)
	if err != nil {
		return nil, r.distrust(err)
	}
	copies := byName(tensors)
	for _, t := range r.names {
		if copies[t.Name] == nil {
			return nil, r.noCopy(sources, "no rank holds %q", t.Name)
		}
	}
	err = r.transfer(func() error {
		a, err := r.newAssembler(newSchedule(tensors, r.comm.Size(), onePiece))
		if err == nil {
			err = a.run(func(*task, []byte) error { return nil })
		}
		if errors.As(err, new(gapError)) {
			return r.noCopy(sources, "%v", err)
		}
		return err
	})
	return copies, r.distrust(err)
}

// distrust makes an error about copies that differ match ErrNoCopy too. Nobody can tell which is right.
func (r *restorer) distrust(err error) error {
	cause, ok := errors.AsType[*engine.OpError](err)
	if !ok || !errors.Is(err, engine.ErrMismatch) || r.comm.Err() != nil {
		return err
	}
	return fault.New(fault.Mismatch, cause.Ranks, "%v for certain: %v", ErrNoCopy, cause.Err).Because(ErrNoCopy).In(r.op, 0).On(r.comm.Name())
}

func byName(tensors []*tensor) map[string]*tensor {
	named := make(map[string]*tensor, len(tensors))
	for _, t := range tensors {
		named[t.Name] = t
	}
	return named
}
