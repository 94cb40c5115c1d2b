package comm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/bootstrap"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/config"
	"github.com/lbcomm/lbcomm/internal/core/watch"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/jobenv"
	"github.com/lbcomm/lbcomm/internal/settings"
)

const growOp, joinOp = "grow", "join"

var errGrowMPI = errors.New("the back end is mpi, whose world cannot grow")

// Join is engine.Join.
func Join(ctx context.Context, cfg config.Config) (*Comm, error) {
	cfg.Rank, cfg.Size = 0, 0
	cfg, err := usable(ctx, joinOp, cfg)
	switch {
	case err != nil:
		return nil, err
	case cfg.Backend == backend.MPI:
		return nil, fault.Local(fault.Invalid, joinOp, errGrowMPI)
	case cfg.Addr == "":
		return nil, fault.Local(fault.Invalid, joinOp, errors.New("set Config.Addr or LBCOMM_ADDR to the address that Grow is given"))
	}
	ctx, cancel := limit(ctx, cfg.Timeout)
	defer cancel()
	cfg.Rank = bootstrap.Unranked
	return newArrival(joinOp, cfg, watch.Patience{}).grow(ctx, bootstrap.Growth{})
}

// Grow is engine.Comm.Grow. option may be nil.
func (c *Comm) Grow(ctx context.Context, addr string, n int, option Option) (*Comm, error) {
	if c.isNil() || ctx == nil {
		return nil, c.Refuse(call.Spec{Verb: call.AllGather, Name: growOp}, fault.ErrNilContext)
	}
	ctx, cancel := limit(ctx, c.settings.timeout)
	defer cancel()
	a := c.member.onward(growOp)
	a.settings = a.settings.derive("", option)
	a.config.Rank, a.config.Size, a.config.Addr, a.config.Transport = c.Rank(), c.Size()+n, addr, transportNames[a.settings.transport]
	control, err := c.beginGrow(ctx, a, n)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	control.group.SetExpendable()

	// Whatever ends the meeting for one of c's ranks fails control, and so ends it for all.
	meeting, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	defer context.AfterFunc(control.Alive(), func() { abandon(c.asMeetingError(control.Err())) })()
	id := max(1, c.member.job.ID.ID()^uint32(c.group.ID()))
	world, err := a.grow(meeting, bootstrap.Growth{Newcomers: n, ID: id})
	if err == nil {
		return world, nil
	}
	err = control.group.Fail(c.inWorldRanks(fault.OfError(c.Rank(), err)), growOp)
	// A peer's account of this rank's cancellation may have come first, and has lost the cause.
	if f := fault.OfError(c.member.rank, err); f.Kind == fault.Aborted && errors.Is(ctx.Err(), context.Canceled) {
		err = f.Because(context.Canceled).In(growOp, 0).On(c.settings.name)
	}
	return nil, err
}

// beginGrow checks the arguments, and returns a duplicate of c that may fail in c's stead.
// Its calls outlast ctx, whose end would otherwise fail c.
func (c *Comm) beginGrow(ctx context.Context, a arrival, n int) (*Comm, error) {
	ctx, cancel := withGrace(ctx)
	defer cancel()
	proposal := Proposal{
		Args:    []string{"address " + a.config.Addr, strconv.Itoa(n) + " newcomers", "transport " + a.config.Transport},
		Invalid: c.checkGrow(a, n),
	}
	if err := c.Agree(ctx, growOp, proposal); err != nil {
		return nil, err
	}
	return c.split(ctx, growOp, "", 0, 0, nil)
}

func (c *Comm) checkGrow(a arrival, n int) error {
	if c.member.backends != nil {
		return errGrowMPI
	}
	if most := jobenv.MaxRanks - c.Size(); n < 1 || n > most {
		return fmt.Errorf("the number of newcomers is %d, and must be 1 to %d", n, most)
	}
	if _, err := settings.ParseAddr(a.config.Addr); err != nil {
		return fmt.Errorf("the address is %q: %w", a.config.Addr, err)
	}
	return a.settings.err
}

// grow makes a world of a communicator's ranks and their newcomers.
func (a arrival) grow(ctx context.Context, g bootstrap.Growth) (*Comm, error) {
	job, err := bootstrap.Grow(ctx, a.config.BootstrapOptions(), g)
	if err != nil {
		return nil, startError(a.op, err)
	}
	world, err := a.enter(ctx, job, nil)
	if err != nil {
		return nil, err
	}
	if err := world.confirm(ctx); err != nil {
		return nil, err
	}
	return world, nil
}

// inWorldRanks renumbers those of c's ranks that a meeting blames. Newcomers keep their numbers.
func (c *Comm) inWorldRanks(f *fault.Fault) *fault.Fault {
	ranks := slices.Clone(f.Ranks)
	for i, rank := range ranks {
		if rank < c.Size() {
			ranks[i] = c.WorldRank(rank)
		}
	}
	return fault.New(f.Kind, ranks, "%s", f.Text).Because(f.Cause)
}

// asMeetingError is the inverse of inWorldRanks.
func (c *Comm) asMeetingError(err error) error {
	f := fault.OfError(c.member.rank, err)
	ranks := slices.Clone(f.Ranks)
	for i, rank := range ranks {
		if own := slices.Index(c.group.Members, rank); own >= 0 {
			ranks[i] = own
		}
	}
	return &bootstrap.Error{Kind: f.Kind, Ranks: ranks, Err: errors.New(f.Text)}
}
