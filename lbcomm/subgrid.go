package lbcomm

import (
	"context"
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/internal/comm"
)

// SubgridConfig says how SplitTrainerGrid divides a trainer into a primary side,
// which trains, and a secondary side, which computes K-FAC's factors.
type SubgridConfig struct {
	// Primary is the size of the primary side. 0 means half the trainer, rounded
	// down; the trainer's size means no split.
	Primary int
	// TwoModels gives each side a TrainerGrid of its own, one row high, and no
	// SecondaryGrid. Otherwise both are one column, and every rank views both.
	TwoModels bool
	// Async adds the SubsetGrid.
	Async bool
	// TopologyAware deals ranks to the sides in turn, primary first, until one is
	// full, which keeps partners on one node. Otherwise the first ranks are primary.
	TopologyAware bool
}

// GridType is the side of its trainer that a rank is on.
type GridType int

// The grid types, with LBANN's values.
const (
	NoGrid GridType = iota // the trainer is not split
	PrimaryGrid
	SecondaryGrid
)

func (t GridType) String() string {
	switch t {
	case NoGrid:
		return "none"
	case PrimaryGrid:
		return "primary"
	case SecondaryGrid:
		return "secondary"
	default:
		return fmt.Sprintf("GridType(%d)", int(t))
	}
}

// sides is the part of a partition that SplitTrainerGrid replaces. Without a split,
// trainer and grid are the whole trainer's, and the rest is zero.
type sides struct {
	trainer *engine.Comm
	grid    *grid.Grid

	config                    SubgridConfig
	side                      GridType
	combined                  *engine.Comm
	primary, secondary        []int
	secondaryGrid, subsetGrid *grid.Grid
}

// SplitTrainerGrid divides the whole trainer into two sides, afresh if it was
// divided before. Trainer becomes this rank's side, and Combined the whole. It is
// a collective on the whole trainer: other trainers may differ, or stay unsplit.
func (m *Manager) SplitTrainerGrid(ctx context.Context, cfg SubgridConfig) error {
	const op = "split trainer grid"
	m.splitting.Lock()
	defer m.splitting.Unlock()
	p := m.partition.Load()
	if cfg.Primary == 0 {
		cfg.Primary = p.Procs / 2
	}
	if err := (*comm.Comm)(p.whole).AgreeOnSplit(ctx, op, cfg.check(p.Procs), fmt.Sprintf("%+v", cfg)); err != nil {
		return err
	}
	next, err := p.withSubgrid(ctx, cfg)
	if err := (*comm.Comm)(p.whole).Conclude(ctx, op, err); err != nil {
		return err
	}
	m.install(next)
	return nil
}

// check takes a config whose Primary is no longer the default.
func (cfg SubgridConfig) check(procs int) error {
	switch {
	case cfg.Primary == 0:
		return fmt.Errorf("a trainer of %d rank has no two halves; it needs at least 2 ranks", procs)
	case cfg.Primary < 0 || cfg.Primary > procs:
		return fmt.Errorf("%d primary ranks do not fit a trainer of %d; allowed are 1 to %[2]d, and 0 for half", cfg.Primary, procs)
	default:
		return nil
	}
}

// assignRanks returns the ranks of each side.
func (cfg SubgridConfig) assignRanks(procs int) (primary, secondary []int) {
	for rank := range procs {
		secondaryTurn := cfg.TopologyAware && rank%2 == 1 && len(secondary) < procs-cfg.Primary
		if secondaryTurn || len(primary) == cfg.Primary {
			secondary = append(secondary, rank)
		} else {
			primary = append(primary, rank)
		}
	}
	return primary, secondary
}

// subsetOf returns as many ranks of the larger side as the smaller has.
func subsetOf(primary, secondary []int) []int {
	if len(primary) > len(secondary) {
		return primary[:len(secondary)]
	}
	return secondary[:len(primary)]
}

// withSubgrid returns a copy of p that is split by cfg. The zero cfg splits nothing.
func (p partition) withSubgrid(ctx context.Context, cfg SubgridConfig) (_ *partition, err error) {
	if cfg.Primary == 0 || cfg.Primary == p.Procs {
		p.sides = sides{trainer: p.whole, grid: p.wholeGrid}
		return &p, nil
	}
	var made undo
	defer made.closeIf(&err)
	s := sides{config: cfg, side: SecondaryGrid, combined: p.whole}
	s.primary, s.secondary = cfg.assignRanks(p.Procs)
	if slices.Contains(s.primary, p.whole.Rank()) {
		s.side = PrimaryGrid
	}
	name := engine.WithName(fmt.Sprintf("trainer %d %v", p.index, s.side))
	if s.trainer, err = p.whole.Split(ctx, int(s.side), 0, name); err != nil {
		return nil, err
	}
	made.add(s.trainer)

	column := func(ranks []int) (g *grid.Grid) {
		if err != nil {
			return nil
		}
		g, err = grid.NewSubset(ctx, p.whole, ranks, len(ranks))
		made.add(g)
		return g
	}
	if cfg.Async {
		s.subsetGrid = column(subsetOf(s.primary, s.secondary))
	}
	if !cfg.TwoModels {
		s.grid, s.secondaryGrid = column(s.primary), column(s.secondary)
	} else if err == nil {
		s.grid, err = grid.New(ctx, s.trainer, 1)
	}
	if err != nil {
		return nil, err
	}
	p.sides = s
	return &p, nil
}

// Subgrid returns the split in force, with Primary filled in, or else the zero value.
func (m *Manager) Subgrid() SubgridConfig { return m.partition.Load().config }

// GridType returns this rank's side.
func (m *Manager) GridType() GridType { return m.partition.Load().side }

// Combined returns the communicator of both sides, which was Trainer before the
// split, or nil if the trainer is not split.
func (m *Manager) Combined() *engine.Comm { return m.partition.Load().combined }

// KFAC returns the communicator on which K-FAC reduces its factors: Trainer.
func (m *Manager) KFAC() *engine.Comm { return m.Trainer() }

// PrimaryRanks returns the primary side's ranks in the whole trainer, in order,
// or nil if it is not split.
func (m *Manager) PrimaryRanks() []int { return slices.Clone(m.partition.Load().primary) }

// SecondaryRanks is PrimaryRanks for the secondary side.
func (m *Manager) SecondaryRanks() []int { return slices.Clone(m.partition.Load().secondary) }

// SecondaryGrid returns the secondary side as one column, which the primary side
// views. It is nil if the trainer is not split, or has TwoModels.
func (m *Manager) SecondaryGrid() *grid.Grid { return m.partition.Load().secondaryGrid }

// SubsetGrid returns one column of the larger side's first ranks (the secondary
// side's on a tie), as many as the smaller side has, so that data can cross
// between the sides one to one. Every rank of the trainer views it. It is nil
// unless the trainer is split with Async. It is made from Combined, as the other
// grids are except with TwoModels, where a TrainerGrid is made from Trainer.
func (m *Manager) SubsetGrid() *grid.Grid { return m.partition.Load().subsetGrid }
