package lbcomm

import (
	"context"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
)

var errShrinking = errors.New("the Manager is shrinking")

// Shrink returns a Manager of the trainers that still have all their ranks.
// Every living rank calls it, as a rule after [engine.ErrPeerLost]; those of an
// incomplete trainer get nil, nil. All agree on the outcome, also if more ranks
// die meanwhile.
//
// Shrink first fails this rank's communicators, so that peers that wait on them
// get [engine.ErrAborted] and can call it too. The new Manager has the same trainer
// size, grid height, sub-grids and counters; trainers and world ranks are renumbered
// in their old order. Close both Managers: each closes only its own communicators.
func (m *Manager) Shrink(ctx context.Context) (*Manager, error) {
	m.interrupt(errShrinking)
	m.splitting.Lock()
	defer m.splitting.Unlock()

	living, err := m.world.Shrink(ctx, engine.WithName("survivors"))
	if err != nil {
		return nil, err
	}
	for {
		next, buildErr := m.rebuild(ctx, living)
		still, err := confirm(ctx, living, buildErr)
		if err == nil && still == nil {
			if next != nil {
				next.inherited.Store(new(m.Stats()))
				next.fromInit = m.fromInit
				next.restarted.Store(m.isNew())
			}
			return next, buildErr
		}
		if next != nil {
			_ = next.Close() // the next round makes another
		}
		if err != nil {
			return nil, err
		}
		living = still
	}
}

// interrupt fails this rank's communicators, so that the peers that wait on them recover too.
func (m *Manager) interrupt(cause error) {
	if err := m.world.Err(); err != nil {
		cause = fmt.Errorf("%w after: %w", cause, err)
	}
	_ = m.aborts.Close() // trainers that are at work go on until they need this rank
	m.family.Interrupt(cause)
}

// confirm closes living, and returns what is left of it if a rank has died, or
// else nil. A death may have failed the rebuilding on some ranks only; shrinking
// once more tells all of them alike.
func confirm(ctx context.Context, living *engine.Comm, buildErr error) (*engine.Comm, error) {
	defer living.Close()
	// A rank that dies inside Shrink may be counted as living. After this barrier
	// that is harmless, as all have finished rebuilding.
	if buildErr == nil {
		_, buildErr = (*comm.Comm)(living).Run(ctx, call.Spec{Verb: call.Barrier, Name: "shrink", Uncounted: true})
	}
	if buildErr != nil {
		living.Abort(buildErr)
	}
	still, err := living.Shrink(ctx, engine.WithName(living.Name()))
	if err != nil || still.Size() < living.Size() {
		return still, err
	}
	return nil, still.Close()
}

// rebuild makes a Manager of the complete trainers among the living.
func (m *Manager) rebuild(ctx context.Context, living *engine.Comm) (*Manager, error) {
	// A split that a death cut short may have taken effect on some ranks only.
	// The lowest rank's trainer shape counts, and in each trainer its first rank's sub-grids.
	type survivor struct {
		Rank    int // in the old World
		Shape   shape
		Subgrid SubgridConfig
	}
	p := m.partition.Load()
	all, err := gather(ctx, living, setUp[survivor](call.AllGather, "shrink"), survivor{m.world.Rank(), p.shape, p.config})
	if err != nil {
		return nil, err
	}
	s := all[0].Shape
	var mates []survivor
	for _, other := range all {
		if other.Rank/s.Procs == m.world.Rank()/s.Procs {
			mates = append(mates, other)
		}
	}
	color, subgrid := 0, SubgridConfig{}
	if len(mates) < s.Procs {
		color = engine.NoColor
	} else if mates[0].Shape == s {
		subgrid = mates[0].Subgrid
	}
	world, err := living.Split(ctx, color, 0, engine.WithName("world"))
	if world == nil {
		return nil, err
	}
	return adopt(ctx, world, s, subgrid)
}
