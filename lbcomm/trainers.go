package lbcomm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/internal/comm"
)

// NoRank is the answer for a trainer or rank that does not exist. Every call
// refuses it as a peer or a root.
const NoRank = -2

// shape is the size of each trainer and the height of its grid, 0 for the default.
type shape struct{ Procs, Height int }

func (s shape) String() string {
	return fmt.Sprintf("trainers of %d with grid height %d", s.Procs, s.Height)
}

// A partition is the division of the world into trainers and sub-grids.
// It never changes once installed, so
// readers need no lock.
type partition struct {
	shape
	index     int // of my trainer
	whole     *engine.Comm
	wholeGrid *grid.Grid
	inter     *engine.Comm
	sides
}

// SplitTrainers divides the world into trainers of procsPerTrainer consecutive
// ranks, each with a grid of gridHeight rows, and ends any sub-grid split. Zero
// (or less, as in LBANN) means one trainer, and the default height of [grid.New].
// It is a collective on World.
func (m *Manager) SplitTrainers(ctx context.Context, procsPerTrainer, gridHeight int) error {
	const op = "split trainers"
	m.splitting.Lock()
	defer m.splitting.Unlock()
	worldSize := m.world.Size()
	s := shape{procsPerTrainer, max(0, gridHeight)}
	if s.Procs <= 0 {
		s.Procs = worldSize
	}
	if err := (*comm.Comm)(m.world).AgreeOnSplit(ctx, op, s.check(worldSize), s.String()); err != nil {
		return err
	}
	p, err := newPartition(ctx, m.world, s)
	if err := (*comm.Comm)(m.world).Conclude(ctx, op, err); err != nil {
		return err
	}
	m.install(p)
	return nil
}

func (s shape) check(worldSize int) error {
	if worldSize%s.Procs != 0 {
		return fmt.Errorf("%d ranks a trainer do not divide the world of %d; allowed are %s",
			s.Procs, worldSize, divisors(worldSize))
	}
	if s.Height > 0 && s.Procs%s.Height != 0 {
		return fmt.Errorf("a grid height of %d does not divide a trainer of %d; allowed are %s",
			s.Height, s.Procs, divisors(s.Procs))
	}
	return nil
}

func newPartition(ctx context.Context, world *engine.Comm, s shape) (p *partition, err error) {
	var made undo
	defer made.closeIf(&err)
	p = &partition{shape: s, index: world.Rank() / s.Procs}
	place := world.Rank() % s.Procs

	if p.whole, err = world.Split(ctx, p.index, 0, engine.WithName(fmt.Sprint("trainer ", p.index))); err != nil {
		return nil, err
	}
	made.add(p.whole)
	if p.inter, err = world.Split(ctx, place, 0, engine.WithName(fmt.Sprint("inter-trainer ", place))); err != nil {
		return nil, err
	}
	made.add(p.inter)
	if p.wholeGrid, err = grid.New(ctx, p.whole, s.Height); err != nil {
		return nil, err
	}
	return p.withSubgrid(ctx, SubgridConfig{})
}

// install makes p the partition, and has its communicators count the trainer and inter-trainer barriers.
func (m *Manager) install(p *partition) {
	if old := m.partition.Load(); old != nil {
		(*comm.Comm)(old.trainer).SetRole(comm.NoRole)
		(*comm.Comm)(old.inter).SetRole(comm.NoRole)
	}
	(*comm.Comm)(p.trainer).SetRole(comm.TrainerRole)
	(*comm.Comm)(p.inter).SetRole(comm.InterTrainerRole)
	m.partition.Store(p)
}

// Trainer returns the communicator of this rank's trainer, or of its side after
// SplitTrainerGrid. It is distinct from World even where it has the same ranks.
func (m *Manager) Trainer() *engine.Comm { return m.partition.Load().trainer }

// InterTrainer returns the communicator of the ranks that have this rank's
// RankInTrainer. A rank's number in it is its TrainerIndex.
func (m *Manager) InterTrainer() *engine.Comm { return m.partition.Load().inter }

// TrainerGrid returns the trainer's grid. After SplitTrainerGrid it is the
// primary side's on both sides or, with TwoModels, this rank's side's.
func (m *Manager) TrainerGrid() *grid.Grid { return m.partition.Load().grid }

// TrainerIndex returns the number of this rank's trainer.
func (m *Manager) TrainerIndex() int { return m.partition.Load().index }

// NumTrainers returns how many trainers there are.
func (m *Manager) NumTrainers() int { return m.world.Size() / m.ProcsPerTrainer() }

// ProcsPerTrainer returns the size of a whole trainer, both sides included.
func (m *Manager) ProcsPerTrainer() int { return m.partition.Load().Procs }

// RankInTrainer returns this rank's place in the whole trainer, so that
// WorldRank(t, m.RankInTrainer()) is its counterpart in trainer t. Its place on
// its side is Trainer().Rank().
func (m *Manager) RankInTrainer() int { return m.world.Rank() % m.ProcsPerTrainer() }

// IsTrainerMaster reports whether this is rank 0 of Trainer. After
// SplitTrainerGrid each side has a master.
func (m *Manager) IsTrainerMaster() bool { return m.Trainer().Rank() == 0 }

// WorldRank returns the rank in World of the given rank of a whole trainer, or
// NoRank if either is out of range.
func (m *Manager) WorldRank(trainer, rank int) int {
	procs := m.ProcsPerTrainer()
	if trainer < 0 || trainer >= m.world.Size()/procs || rank < 0 || rank >= procs {
		return NoRank
	}
	return trainer*procs + rank
}

// Locate is the inverse of WorldRank. For a rank outside World both are NoRank.
// It takes a rank of World, such as a message's source. Errors number ranks as
// Init did, which differs after Shrink: for those, use BlamedTrainers.
func (m *Manager) Locate(worldRank int) (trainer, rank int) {
	if worldRank < 0 || worldRank >= m.world.Size() {
		return NoRank, NoRank
	}
	procs := m.ProcsPerTrainer()
	return worldRank / procs, worldRank % procs
}

// BlamedTrainers returns the trainers of the ranks that err blames, ascending and
// as this Manager numbers them. It leaves out ranks that are not in World, such
// as those that an earlier Shrink has dropped.
func (m *Manager) BlamedTrainers(err error) []int {
	failure, ok := errors.AsType[*engine.OpError](err)
	if !ok {
		return nil
	}
	var trainers []int
	procs := m.ProcsPerTrainer()
	for rank := range m.world.Size() {
		if _, blamed := slices.BinarySearch(failure.Ranks, m.world.WorldRank(rank)); blamed {
			trainers = append(trainers, rank/procs)
		}
	}
	return slices.Compact(trainers)
}

// PackedGroup returns the communicator of this rank's group, when the world is
// cut into groups of size consecutive ranks without regard to trainers. The first
// call with a size is a collective on World; later ones return the same
// communicator, which is the Manager's to close.
func (m *Manager) PackedGroup(ctx context.Context, size int) (*engine.Comm, error) {
	const op = "packed group"
	if group := m.packedGroup(size); group != nil {
		return group, nil
	}
	m.splitting.Lock()
	defer m.splitting.Unlock()
	if group := m.packedGroup(size); group != nil {
		return group, nil
	}
	var cause error
	if worldSize := m.world.Size(); size <= 0 || worldSize%size != 0 {
		cause = fmt.Errorf("groups of %d do not divide the world of %d; allowed are %s", size, worldSize, divisors(worldSize))
	}
	if err := (*comm.Comm)(m.world).AgreeOnSplit(ctx, op, cause, strconv.Itoa(size)); err != nil {
		return nil, err
	}
	index := m.world.Rank() / size
	group, err := m.world.Split(ctx, index, 0, engine.WithName(fmt.Sprintf("packed group %d of size %d", index, size)))
	if err := (*comm.Comm)(m.world).Conclude(ctx, op, err); err != nil {
		return nil, err
	}
	m.packedMu.Lock()
	defer m.packedMu.Unlock()
	if m.packed == nil {
		m.packed = map[int]*engine.Comm{}
	}
	m.packed[size] = group
	return group, nil
}

// packedGroup returns nil for a size that has no group yet.
func (m *Manager) packedGroup(size int) *engine.Comm {
	m.packedMu.Lock()
	defer m.packedMu.Unlock()
	return m.packed[size]
}
