package lbcomm

import (
	"context"
	"errors"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/fault"
)

var errHealing = errors.New("the Manager is healing")

// Heal brings the job back to its first size. Every living rank calls it, as a rule
// after [engine.ErrPeerLost], and the ranks that have been restarted call [Init]. All
// get a Manager with one trainer, in which each has the world rank that it began
// with. A rank that dies meanwhile is waited for like the others.
//
// Heal first fails this rank's communicators, as [Manager.Shrink] does. If it succeeds,
// it closes m, and the new Manager has m's counters. If a rank is missing at the
// deadline, or sooner if the launcher knows that it will be, the error is
// [context.DeadlineExceeded] and names it. m can then shrink, or heal again. A failure
// closes m only if a rank freezes in Heal's last step, so that the outcome is unknown.
//
// It is [engine.ErrInvalid], and fails nothing, on a Manager from [New] or [RunLocal],
// with the MPI back end, and in a job that has met through its launcher's PMI.
// In a process that the job has replaced, both Heal and Shrink are ErrInvalid.
func (m *Manager) Heal(ctx context.Context) (*Manager, error) {
	if err := m.checkHeal(ctx); err != nil {
		return nil, err
	}
	m.interrupt(errHealing)
	f := founder{isNew: m.isNew(), validity: (*comm.Comm)(m.world).Validity()}
	_, err := (*comm.Comm)(m.world).Heal(ctx, f.setUp)
	// If the others may have healed, a Shrink here would split the job in two.
	if err == nil || errors.Is(err, comm.ErrUndecided) {
		_ = m.Close() // its communicators have failed, so they have nothing to deliver
	}
	if err != nil {
		return nil, err
	}
	f.made.inherited.Store(new(m.Stats()))
	return f.made, nil
}

func (m *Manager) checkHeal(ctx context.Context) error {
	var cause error
	switch {
	case ctx == nil:
		cause = fault.ErrNilContext
	case !m.fromInit:
		cause = errors.New("only a Manager from Init can heal, and this one is from New or RunLocal")
	case m.closed.Load():
		return fault.Local(fault.Closed, comm.HealOp, errors.New("the Manager is closed"))
	default:
		cause = (*comm.Comm)(m.world).CheckHeal()
	}
	if cause != nil {
		return fault.Local(fault.Invalid, comm.HealOp, cause)
	}
	return nil
}

// Replaced returns the world ranks that are new in a Manager from Heal, or from the Init
// of a restarted rank. They are in ascending order, and the same on all ranks. A rank stays
// new in further heals until it has completed a call, as it cannot have got any state before.
//
// The result is empty but not nil if no rank is new. It is nil at the job's start, also
// when all ranks were restarted, and on any other Manager.
func (m *Manager) Replaced() []int { return slices.Clone(m.replaced) }

// isNew reports whether this process has replaced another, and completed no call since.
func (m *Manager) isNew() bool { return m.restarted.Load() && len(m.Stats().Ops) == 0 }

// A founder makes the Manager of a job's whole world.
type founder struct {
	isNew    bool           // the process has no state of the job's
	validity *comm.Validity // in the world before; nil in Init
	made     *Manager
}

// setUp is a comm.SetUp.
func (f *founder) setUp(ctx context.Context, core *comm.Comm) error {
	world := (*engine.Comm)(core)
	var replaced []int
	if core.Generation() > 0 {
		core.Validity().Inherit(f.validity)
		areNew, err := gather(ctx, world, setUp[bool](call.AllGather, comm.HealOp), f.isNew)
		if err != nil {
			return err
		}
		replaced = []int{}
		for rank, isNew := range areNew {
			if isNew {
				replaced = append(replaced, rank)
			}
		}
	}
	m, err := adopt(ctx, world, shape{Procs: world.Size()}, SubgridConfig{})
	if err != nil {
		return err
	}
	m.fromInit, m.replaced = true, replaced
	m.restarted.Store(f.isNew && replaced != nil)
	f.made = m
	return nil
}
