package comm

import (
	"cmp"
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
// too, and the restarted ranks call Init, all with the same setUp. The old world stays open, but cannot shrink.
func (c *Comm) Heal(ctx context.Context, setUp SetUp) (*Comm, error) {
	m := c.member
	m.healing.Lock()
	defer m.healing.Unlock()
	if m.healed {
		return nil, fault.Local(fault.Closed, HealOp, errors.New("this world has been healed already"))
	}
	ctx, cancel := limit(ctx, m.config.Timeout)
	defer cancel()
	job, err := m.rejoin(ctx)
	if err != nil {
		return nil, err
	}
	world, err := m.onward(HealOp).enterGeneration(ctx, job, m.job.Generation, setUp)
	if err != nil {
		return nil, err
	}
	m.healed = true
	m.endpoint.AnnounceHealed()
	return world, nil
}

// rejoin meets the job's ranks again, unless it learns that they have healed without this process.
func (m *member) rejoin(ctx context.Context) (*bootstrap.Job, error) {
	if err := m.checkCurrent(HealOp); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.endpoint.Healed(), cancel)()
	job, err := m.job.Rejoin(ctx, m.job.Generation)
	if err != nil {
		return nil, cmp.Or(m.checkCurrent(HealOp), m.explainAbsence(startError(HealOp, err)))
	}
	return job, nil
}

// checkCurrent refuses a recovery in a world that has been healed, which would split the job in two.
func (m *member) checkCurrent(op string) error {
	if m.endpoint.Healed().Err() == nil {
		return nil
	}
	const text = "rank %d is of generation %d, and the job has gone on to a later one"
	return fault.New(fault.Invalid, []int{m.rank}, text, m.rank, m.job.Generation.Number).In(op, 0).On("")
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
		text += "; " + fault.RankList(left) + " had closed, and so may have finished"
	}
	return fault.New(f.Kind, missing, "%s", text).Because(f.Cause).In(HealOp, 0).On("")
}
