// Package ltfb runs tournaments between trainers, as LBANN's "Livermore Tournament
// Fast Batch" does.
//
// Each trainer trains a model of its own. After each round comes a match, in which
// a [Strategy] has some trainers adopt the models of others: [Pairwise], which is
// the default, [Truncation] or [RegularizedEvolution].
//
// A trainer that loses a rank, or whose own code fails, leaves the tournament. The
// others carry on, and no round of their training is lost or repeated. A job that
// has stopped altogether resumes from its models and a [Progress].
package ltfb

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
)

const op = "tournament"

// Config describes a tournament. All ranks pass the same Rounds, Seed, Strategy and
// Resume, and all or none pass Save.
//
// Its functions run on every rank, with the Manager in force: after a trainer has
// left, that is a new one, with new communicators and with the trainers renumbered.
// All but Save should communicate only within their trainer.
type Config[T engine.Number] struct {
	// Rounds is the number of matches. Train runs before each, and after the last.
	Rounds int
	// Seed decides the pairs and the samples.
	Seed uint64
	// Strategy decides who adopts which model. The default is Pairwise.
	Strategy Strategy
	// Resume is where to start. Given a Progress that Save was passed, and State as it
	// was then, the rest of the tournament equals an unbroken one, provided that the
	// functions do the same for the same round and State.
	Resume Progress

	// State is this rank's part of all that a winner hands on: weights, and any
	// optimizer state or hyperparameters, on the host or on a device. Ranks with
	// the same RankInTrainer pass the same shapes. The matrices must not overlap.
	// There may be none, as on the secondary side of a trainer with one model.
	State []*matrix.Dense[T]

	// Train trains the model in State. round counts from Resume.Round to Rounds.
	Train func(ctx context.Context, m *lbcomm.Manager, round int) error
	// Score rates the model in State, which may be the partner's, and leaves it as
	// it is. Higher is better, and NaN is worst. The value of the whole trainer's
	// rank 0 counts.
	Score func(ctx context.Context, m *lbcomm.Manager) (float64, error)
	// OnMatch, which may be nil, runs after each match, when State holds the model
	// that was kept. It may report, or mutate that model.
	OnMatch func(ctx context.Context, m *lbcomm.Manager, match Match) error
	// Save, which may be nil, runs after each match and its OnMatch, to write a checkpoint
	// of all trainers. It must leave State as it is, and communicate only on all, which
	// has the ranks of m's World and lasts for the call. If a trainer leaves meanwhile,
	// the others' errors are dropped and they call Save again. Otherwise an error on any
	// rank ends the tournament on all.
	Save func(ctx context.Context, m *lbcomm.Manager, all *engine.Comm, progress Progress) error
}

// Match is one round's outcome, which all ranks of a trainer share.
type Match struct {
	Round int
	// Partner is the index of the trainer whose model this one was offered, or this
	// one's if there was none.
	Partner int
	// Score and PartnerScore rate the two models: with Pairwise on this trainer's data,
	// and otherwise each on that of its own trainer.
	Score, PartnerScore float64
	// Adopted reports whether State now holds the partner's model. With
	// RegularizedEvolution a trainer may adopt its own.
	Adopted bool
}

// Run plays a tournament among the trainers of m, all of whose ranks call it. It
// returns the Manager of the trainers that remain, for the caller to close: m if
// none has left, and otherwise a successor, m having been closed.
//
// A Config that is invalid, or differs between ranks, is [engine.ErrInvalid] or
// [engine.ErrMismatch] on all ranks, and leaves m sound. On any other error Run
// closes the Manager, which takes this rank's trainer out of the tournament. The
// trainer's other ranks get [engine.ErrPeerLost], as they do when a rank dies.
// It does the same if one of cfg's functions panics or ends its goroutine.
func Run[T engine.Number](ctx context.Context, m *lbcomm.Manager, cfg Config[T]) (*lbcomm.Manager, error) {
	if m == nil {
		return nil, &engine.OpError{Op: op, Err: fmt.Errorf("%w: the Manager is nil", engine.ErrInvalid)}
	}
	t := &tournament[T]{Config: cfg, membership: membership{m: m}}
	returned := false
	defer func() {
		t.release()
		if !returned {
			_ = t.m.Close() // it may be a successor, which the caller cannot reach
		}
	}()
	refusal, err := t.check(ctx)
	if err == nil && refusal == nil {
		err = t.play(ctx)
	}
	returned = true
	switch {
	case err != nil, refusal != nil && t.m != m: // nobody else could close a successor
		return nil, errors.Join(cmp.Or(err, refusal), t.m.Close())
	case refusal != nil:
		return nil, refusal
	}
	return t.m, nil
}
