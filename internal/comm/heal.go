package comm

import (
	"context"
	"errors"
	"slices"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/bootstrap"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// HealOp names Heal in errors.
const HealOp = "heal"

// Generation returns how often the job had been healed when c's world started.
func (c *Comm) Generation() int { return c.member.job.Generation.Number }

// CheckHeal says why a world that came from Init cannot be healed, if that is so.
func (c *Comm) CheckHeal() error { return c.member.job.CheckRejoin() }

// Heal returns the next generation of c's world, which came from Init. The other survivors call it
// too, and the restarted ranks call Init, all with the same setUp. It leaves the old world as it is.
func (c *Comm) Heal(ctx context.Context, setUp SetUp) (*Comm, error) {
	m := c.member
	m.healing.Lock()
	defer m.healing.Unlock()
	if m.healed {
		return nil, fault.Local(fault.Closed, HealOp, errors.New("this world has been healed already"))
	}
	ctx, cancel := limit(ctx, m.config.Timeout)
	defer cancel()
	job, err := m.job.Rejoin(ctx, m.job.Generation)
	if err != nil {
		return nil, m.explainAbsence(startError(HealOp, err))
	}
	world, err := m.onward(HealOp).enterGeneration(ctx, job, m.job.Generation, setUp)
	m.healed = err == nil
	return world, err
}

// enterGeneration is enter for a job that may be healing, whose ranks meet again if they lose one.
// past is the generation that this process has run in, or zero if it has just started.
func (a arrival) enterGeneration(ctx context.Context, job *bootstrap.Job, past bootstrap.Generation, setUp SetUp) (*Comm, error) {
	for job.Generation.Number > 0 {
		world, err := a.enter(ctx, job, setUp)
		if err == nil {
			err = world.confirm(ctx)
		}
		if err == nil {
			return world, nil
		}
		if fault.KindOf(err) != fault.PeerLost || errors.Is(err, ErrUndecided) || ctx.Err() != nil {
			return nil, err
		}
		a.config.Logger.Info("meeting again", zap.Int("rank", job.Rank), zap.Error(err))
		job, err = job.Rejoin(ctx, past)
		if err != nil {
			return nil, startError(a.op, err)
		}
	}
	return a.enter(ctx, job, setUp)
}

// explainAbsence adds to a meeting's timeout what the old world knows of the missing ranks.
func (m *member) explainAbsence(err error) error {
	f := fault.OfError(m.rank, err)
	if f.Kind != fault.TimedOut {
		return err
	}
	lost, left := m.endpoint.Departed()
	missing, text := f.Ranks, f.Text
	if slices.Contains(missing, 0) { // which alone could tell who else has come
		missing = slices.Concat(missing, lost, left)
	}
	hasCome := func(rank int) bool { return !slices.Contains(missing, rank) }
	lost, left = slices.DeleteFunc(lost, hasCome), slices.DeleteFunc(left, hasCome)
	if len(lost) > 0 {
		text += "; the job had lost " + fault.RankList(lost)
	}
	if len(left) > 0 {
		text += "; " + fault.RankList(left) + " had closed, and so may have finished, or healed without this process"
	}
	return fault.New(f.Kind, missing, "%s", text).Because(f.Cause).In(HealOp, 0).On("")
}
