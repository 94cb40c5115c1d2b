package optim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/matrix"
)

const op = "optimizer"

// Config says how an [Optimizer] works. All ranks pass the same, each with its own Data.
type Config struct {
	// Method is [SGD] or [AdamW].
	Method Method
	// MaxNorm clips the gradients as torch.nn.utils.clip_grad_norm_ does, by the norm of the
	// whole model's. 0 means no clipping.
	MaxNorm float64
	// Data joins the data-parallel ranks: those that hold the same parts of the same parameters
	// as this rank, and work on other samples. It has one size on all ranks. Nil means that
	// there are no others.
	Data *engine.Comm
	// Shard gives each rank of Data an equal share of the state. A step then reduce-scatters the
	// gradients, updates that share of the weights, and allgathers them.
	Shard bool
	// Averaged says that the program averages the gradients over Data itself, as with a
	// trainer.Synchronizer. Otherwise Step does.
	Averaged bool
}

// An Optimizer updates the parameters of one model. It has communicators of its own, and
// is not safe for concurrent use.
type Optimizer[F float32 | float64] struct {
	all, data *engine.Comm
	ordered   *engine.Comm // data with reproducible sums; nil if no bucket needs them

	method   Method
	maxNorm  float64
	sharded  bool // over more than one rank
	averaged bool

	stream   matrix.Stream
	space    device.Space
	params   []*parameter[F]
	buckets  []*bucket[F]
	steps    int64
	torn     bool // a step has ended between the old weights and the new
	compared bool // the copies of the weights have been found equal

	// These are scratch for a step.
	views   []device.View
	owners  []*parameter[F] // of the views
	sums    []float64
	weights []device.Weights
}

// New is a collective on c, which joins all ranks that hold any part or copy of the model. Each
// passes the parameters that it holds, which are all on the host or all on one stream, and may be
// none. The ranks of Data list the same ones in the same order. Copies must be equal by the first Step.
//
// If the ranks disagree, or an argument is invalid, all get the same error and c stays sound.
func New[F float32 | float64](ctx context.Context, c *engine.Comm, params []Param[F], cfg Config) (*Optimizer[F], error) {
	o := &Optimizer[F]{method: cfg.Method, maxNorm: cfg.MaxNorm, averaged: cfg.Averaged, space: device.Host}
	var invalid error
	o.params, o.stream, invalid = register(params)
	if o.stream != nil {
		o.space, invalid = o.stream.Space()
	}
	group, invalidData := groupIn(c, cfg.Data)
	err := c.Agree(ctx, op, engine.Proposal{
		Invalid: cmp.Or(checkMethod[F](cfg.Method), checkScalar[float64]("MaxNorm", cfg.MaxNorm), invalidData, invalid),
		Args: []string{
			fmt.Sprintf("parameters of %T", F(0)), cfg.Method.String(), fmt.Sprint("MaxNorm ", cfg.MaxNorm),
			fmt.Sprintf("Data of %d ranks", len(group)), fmt.Sprint("Shard ", cfg.Shard), fmt.Sprint("Averaged ", cfg.Averaged),
		},
	})
	if err != nil {
		return nil, err
	}
	o.sharded = cfg.Shard && len(group) > 1
	if err := o.connect(ctx, c, group, max(0, cfg.Data.Rank())); err != nil {
		_ = o.Close() // the first failure says more
		return nil, err
	}
	return o, nil
}

// groupIn returns the ranks of data as c numbers them.
func groupIn(c, data *engine.Comm) (group []int, err error) {
	if data == nil {
		return []int{c.Rank()}, nil
	}
	if data.Size() == 0 {
		return nil, errors.New("the Data communicator does not come from package engine")
	}
	ranks := make(map[int]int, c.Size())
	for rank := range c.Size() {
		ranks[c.WorldRank(rank)] = rank
	}
	for member := range data.Size() {
		rank, found := ranks[data.WorldRank(member)]
		if !found {
			return nil, fmt.Errorf("rank %d is in Data, but not in the communicator, which must join all ranks that train the model", data.WorldRank(member))
		}
		group = append(group, rank)
	}
	return group, nil
}

// connect finds the parameters' copies, makes the communicators and allocates the state. This
// rank has the given place in its data-parallel group. The group's communicator is split from c,
// since a call on Data would hang if ranks had passed ones that do not match.
func (o *Optimizer[F]) connect(ctx context.Context, c *engine.Comm, group []int, place int) (err error) {
	if o.data, err = c.Split(ctx, group[0], place, engine.WithName("optimizer/data")); err != nil {
		return err
	}
	held := holdingsOf(o.params)
	mine := engine.Proposal{Group: group[0], Args: []string{fmt.Sprintf("%d parameters", len(held)), "parameters on the host"}}
	if o.stream != nil {
		mine.Args[1] = "parameters on a device"
	}
	for _, h := range held {
		mine.Args = append(mine.Args, h.String())
	}
	for i, rank := range group {
		if o.data.WorldRank(i) != c.WorldRank(rank) {
			mine.Invalid = fmt.Errorf("rank %d is in Data, but has passed another communicator as its own Data", c.WorldRank(rank))
		}
	}
	if o.data.Size() > len(group) {
		mine.Invalid = errors.New("the ranks have passed different communicators as Data, which overlap")
	}
	if err := c.Agree(ctx, op, mine); err != nil {
		return err
	}
	found, err := countCopies(ctx, c, group[0], held)
	if err != nil {
		return err
	}
	for i, p := range o.params {
		p.copies = found[i]
	}
	if o.all, err = c.Dup(ctx, engine.WithName(op)); err != nil {
		return err
	}
	(*comm.Comm)(o.data).FailWith((*comm.Comm)(o.all))
	if err := o.allocate(); err != nil {
		return o.all.Fail(op, err)
	}
	if err := o.connectOrdered(ctx); err != nil {
		return o.all.Fail(op, err)
	}
	return o.all.Barrier(ctx) // to learn of a rank that has no room
}

// connectOrdered makes the communicator for gradients that other data-parallel groups average
// too. The order of an ordinary sum depends on an element's place in its bucket and on the
// group's nodes, so such copies would drift apart.
func (o *Optimizer[F]) connectOrdered(ctx context.Context) error {
	if !o.averages() || !slices.ContainsFunc(o.buckets, func(b *bucket[F]) bool { return b.replicated }) {
		return nil
	}
	ordered, err := (*comm.Comm)(o.data).Dup(ctx, func(s *comm.Settings) {
		s.SetName("optimizer/ordered")
		s.SetReproducible()
	})
	if err != nil {
		return err
	}
	ordered.FailWith((*comm.Comm)(o.all))
	o.ordered = (*engine.Comm)(ordered)
	return nil
}

// Close frees the state on a device, and the communicators. It is local, and may be repeated.
func (o *Optimizer[F]) Close() error {
	if o == nil {
		return nil
	}
	errs := []error{o.all.Close(), o.data.Close(), o.ordered.Close()}
	for _, p := range o.params {
		for _, m := range p.state {
			errs = append(errs, m.Free())
		}
	}
	return errors.Join(errs...)
}
