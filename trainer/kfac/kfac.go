package kfac

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
)

// Preconditioner is one rank's part of K-FAC for one model.
type Preconditioner[T float32 | float64] struct {
	model     model[T]
	mem       *memory
	schedule  schedule
	twoModels bool

	side      *engine.Comm
	all       *engine.Comm  // both sides; side itself if the trainer is unsplit
	peers     *engine.Comm  // this side of all trainers with AcrossTrainers, and otherwise side itself
	inverter  *inverter[T]  // nil on the primary grid
	applier   *applier[T]   // nil on the secondary grid
	transfers *transfers[T] // nil if the trainer is unsplit

	records records[T]
	weights *matrix.Dense[T] // packed, with TwoModels

	current *outcome[T] // in use; nil on the secondary grid
	next    *outcome[T]
	due     bool // next is under way, for the next compute step
	started bool // and so is its transfer

	snapshot *snapshot // from CheckpointState until the next Step
	stats    Stats
	err      error // of every further Step
	failure  error // which may have left a step half done; it outlasts Close
}

// New returns a Preconditioner for the trainer as m has it split now. All its ranks pass the
// same Config, and layers of the same shapes and methods; with AcrossTrainers, all ranks of World.
// The layers of one side are all on the host or all on devices, and the sides may differ in that.
func New[T float32 | float64](ctx context.Context, m *lbcomm.Manager, layers []Layer[T], cfg Config) (*Preconditioner[T], error) {
	if m == nil {
		return nil, invalid("the Manager is nil")
	}
	cfg = cfg.withDefaults()
	mem := newMemory(streamOf(layers))
	model, fault := newModel(layers, mem.stream, m.GridType() != lbcomm.SecondaryGrid || m.Subgrid().TwoModels)
	p := &Preconditioner[T]{model: model, mem: mem}
	err := p.connect(ctx, m, cfg, cmp.Or(fault, cfg.validate()))
	if cfg.AcrossTrainers && errors.Is(err, context.DeadlineExceeded) { // a trainer without it never joins World's agreement
		err = fmt.Errorf("%w; with AcrossTrainers, all trainers must call New and set it", err)
	}
	if err == nil {
		err = p.fail(p.allocate(m, cfg))
	}
	if err == nil && cfg.AcrossTrainers { // so that no trainer goes on if another's allocate has failed
		err = p.fail(p.peers.Barrier(ctx))
	}
	if err == nil {
		err = p.meetOtherSide(ctx)
	}
	if err != nil {
		_ = p.release() // err says more
		return nil, err
	}
	return p, nil
}

// connect makes the communicators, and fails on all ranks unless all have the same valid arguments.
func (p *Preconditioner[T]) connect(ctx context.Context, m *lbcomm.Manager, cfg Config, fault error) (err error) {
	if p.side, err = m.KFAC().Dup(ctx, engine.WithName("kfac")); err != nil {
		return err
	}
	p.all, p.peers = p.side, p.side
	if m.GridType() != lbcomm.NoGrid {
		if p.all, err = m.Combined().Dup(ctx, engine.WithName("kfac combined")); err != nil {
			return err
		}
	}
	// The trainer must first agree on whom it agrees with.
	if err := p.all.Agree(ctx, op, engine.Proposal{Args: []string{fmt.Sprint("AcrossTrainers:", cfg.AcrossTrainers)}}); err != nil {
		return err
	}
	mine := engine.Proposal{
		Args:    append(cfg.describe(), p.model.String(), fmt.Sprintf("a trainer split as %+v", m.Subgrid())),
		Invalid: fault,
	}
	everyone := p.all
	if cfg.AcrossTrainers {
		everyone = m.World()
	}
	if err := everyone.Agree(ctx, op, mine); err != nil {
		return err
	}
	place := engine.Proposal{Args: []string{"layers on a device"}, Group: int(m.GridType())}
	if p.mem.stream == nil {
		place.Args[0] = "layers on the host"
	}
	if err := everyone.Agree(ctx, op, place); err != nil || !cfg.AcrossTrainers {
		return err
	}
	p.peers, err = m.World().Split(ctx, int(m.GridType()), 0, engine.WithName("kfac trainers"))
	return err
}

func (p *Preconditioner[T]) allocate(m *lbcomm.Manager, cfg Config) (err error) {
	if err := p.model.makeWhole(p.mem); err != nil {
		return err
	}
	role, inverters := m.GridType(), p.peers.Size()
	if role != lbcomm.NoGrid {
		p.transfers = &transfers[T]{
			both: p.all, primary: m.PrimaryRanks(), secondary: m.SecondaryRanks(), place: p.side.Rank(),
			onPrimary: role == lbcomm.PrimaryGrid, async: m.Subgrid().Async, stalled: &p.stats.Stalled,
		}
		trainers := p.peers.Size() / p.side.Size()
		p.twoModels, inverters = m.Subgrid().TwoModels, trainers*len(p.transfers.secondary)
	}
	owners := dealFactors(p.model, inverters, cfg.InvertOnRoot)
	p.schedule = newSchedule(cfg)
	p.records = records[T]{model: p.model, mem: p.mem, positions: make([]int, len(p.model))}
	if p.next, err = newOutcome(p.model, p.mem, owners, inverters); err != nil {
		return err
	}
	if p.twoModels {
		if p.weights, err = newMatrix[T](p.mem, shape{1, lenOf(p.model.weights()...)}); err != nil {
			return err
		}
	}
	if role != lbcomm.PrimaryGrid {
		if p.inverter, err = newInverter(p.peers, p.mem, cfg, p.model, owners); err != nil {
			return err
		}
	}
	if role == lbcomm.SecondaryGrid {
		return nil
	}
	if p.current, err = newOutcome(p.model, p.mem, owners, inverters); err != nil {
		return err
	}
	p.applier, err = newApplier(p.side, p.mem, cfg, p.model)
	return err
}

// meetOtherSide finds out whether that is on the host. It fails if any rank of the trainer has.
func (p *Preconditioner[T]) meetOtherSide(ctx context.Context) error {
	onHost := []int{0}
	if p.mem.stream == nil {
		onHost[0] = 1
	}
	err := engine.AllReduce(ctx, p.all, onHost, onHost, engine.Max)
	if err == nil && onHost[0] == 1 && p.mem.stream != nil {
		p.transfers.host = newMemory(nil)
	}
	return err
}

// Steps returns how many steps have counted, with those of a loaded checkpoint. It is the
// number of the next one.
func (p *Preconditioner[T]) Steps() int {
	p.resume()
	return p.schedule.step
}

// Damping returns the dampings of the latest compute step, before BalanceDamping. Until the
// first, they are the Config's Start values.
func (p *Preconditioner[T]) Damping() (input, errors float64) {
	p.resume()
	return p.schedule.damping[inputFactor], p.schedule.damping[errorFactor]
}

// Factors returns host copies of a layer's running averages A and G, without damping. It is a collective
// of the ranks that form the factors: the secondary ones, or those of an unsplit trainer, and with
// AcrossTrainers those of all trainers. Primary ranks may call it, and get nil. So do all ranks
// until there have been samples. A normalization layer has only the second factor.
func (p *Preconditioner[T]) Factors(ctx context.Context, layer int) (input, errors *matrix.Dense[float64], err error) {
	p.resume()
	if p.inverter == nil {
		return nil, nil, nil
	}
	mine := engine.Proposal{Args: []string{fmt.Sprint("layer ", layer)}}
	if layer < 0 || layer >= len(p.model) {
		mine.Invalid = fmt.Errorf("there is no layer %d; want 0 to %d", layer, len(p.model)-1)
	}
	if err := p.peers.Agree(ctx, op, mine); err != nil || !p.inverter.hasSamples {
		return nil, nil, err
	}
	if input, err = p.inverter.share(ctx, layer, inputFactor); err != nil {
		return nil, nil, err
	}
	errors, err = p.inverter.share(ctx, layer, errorFactor)
	return input, errors, err
}

// Close frees the communicators, and the state if it is on a device. With Async it first waits for the transfers that the last
// compute step began. It waits for no further step, so a rank may call it at any time. On the
// primary grid it makes the secondary ranks' next compute step return [ErrStopped].
// It returns no error that Step has returned, and may be repeated.
func (p *Preconditioner[T]) Close(ctx context.Context) (err error) {
	if p.err == nil && p.transfers != nil {
		err = p.fail(p.transfers.finish(ctx))
		if err == nil {
			p.transfers.announceStop(ctx)
		}
	}
	err = cmp.Or(err, p.release())
	p.err = &engine.OpError{Op: op, Err: engine.ErrClosed}
	return err
}

func (p *Preconditioner[T]) release() error {
	p.side.Close()
	p.all.Close()
	p.peers.Close()
	if p.transfers != nil { // after a failure some may still use the memory, until the closing ends them
		_ = async.WaitAll(p.transfers.pending...)
		p.transfers.pending = nil
	}
	return p.mem.freeAll()
}
