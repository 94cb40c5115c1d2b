package engine

import (
	"cmp"
	"context"
	"errors"
	"runtime"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/engine/internal/progress"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/future"
)

func init() {
	call.Of = func(comm any) call.Port { return (*port)(comm.(*Comm)) }
}

// run is the path of every blocking call. status is for Recv and Probe.
func (c *Comm) run(ctx context.Context, s *call.Spec, status *call.Status) error {
	if ctx != nil && !c.isNil() {
		if repeated, err := c.group.Repeat(ctx, s, status); repeated {
			runtime.KeepAlive(c)
			return err
		}
	}
	return c.checkAndRun(ctx, s, status)
}

func (c *Comm) checkAndRun(ctx context.Context, s *call.Spec, status *call.Status) error {
	var valid progress.Call
	if err := c.check(ctx, s, &valid); err != nil {
		return c.refuse(s, err)
	}
	defer runtime.KeepAlive(c)
	return c.group.Run(ctx, s, &valid, status)
}

// collective is run for the calls that have no status.
func (c *Comm) collective(ctx context.Context, s *call.Spec) error { return c.run(ctx, s, nil) }

// withStatus is run for those that may.
func (c *Comm) withStatus(ctx context.Context, s *call.Spec) (status call.Status, err error) {
	err = c.run(ctx, s, &status)
	return status, err
}

// start is the path of every non-blocking call.
func (c *Comm) start(ctx context.Context, s *call.Spec, status *call.Status) *async.Request {
	defer runtime.KeepAlive(c)
	var valid progress.Call
	if err := c.check(ctx, s, &valid); err != nil {
		return failed(c.refuse(s, err))
	}
	if c.group.Carrier != nil && s.Verb.Collective() {
		return c.startCarrying(ctx, &valid)
	}
	return (*async.Request)(c.group.Start(ctx, &valid, status))
}

func failed(err error) *async.Request { return (*async.Request)(future.Completed(err)) }

// refuse returns the error of an invalid call. The other ranks of a collective
// would wait for this one, so the communicator fails.
func (c *Comm) refuse(s *call.Spec, cause error) error {
	defer runtime.KeepAlive(c)
	op := s.Name
	if op == "" {
		op = s.Verb.String()
	}
	switch {
	case c.isNil():
		return localError(fault.Invalid, op, errNilComm)
	case s.Verb.Collective() || c.Err() != nil:
		return c.group.Fail(c.invalid(cause), op, s.Verb.Collective())
	default:
		return explain(c.Name(), c.invalid(cause).In(op, 0))
	}
}

func (c *Comm) invalid(cause error) *fault.Fault {
	return fault.New(fault.Invalid, []int{c.member.rank}, "on rank %d %v", c.member.rank, cause).Because(cause)
}

// A port is a Comm with the methods of call.Port, which users must not see.
type port Comm

func (p *port) Run(ctx context.Context, s call.Spec) (call.Status, error) {
	return (*Comm)(p).withStatus(ctx, &s)
}

func (p *port) Start(ctx context.Context, s call.Spec, status *call.Status) *async.Request {
	return (*Comm)(p).start(ctx, &s, status)
}

func (p *port) Refuse(s call.Spec, cause error) error { return (*Comm)(p).refuse(&s, cause) }

func (p *port) Compose(ctx context.Context, s call.Spec, body call.Body) error {
	turn, err := p.queue(ctx, &s, false)
	if err != nil {
		return err
	}
	return p.play(ctx, turn, body)
}

func (p *port) StartCompose(ctx context.Context, s call.Spec, body call.Body) *async.Request {
	turn, err := p.queue(ctx, &s, true)
	if err != nil {
		return failed(err)
	}
	return async.Go(func() error { return p.play(ctx, turn, body) })
}

func (p *port) Reserve(ctx context.Context, s call.Spec) (func(call.Body) error, error) {
	turn, err := p.queue(ctx, &s, false) // noting the call site would double a small call's cost
	if err != nil {
		return nil, err
	}
	return func(body call.Body) error { return p.play(ctx, turn, body) }, nil
}

func (p *port) Alive() context.Context {
	if (*Comm)(p).isNil() {
		return context.Background()
	}
	return p.group.Alive()
}

func (p *port) Aborted() error { return p.group.Aborted() }

func (p *port) Fail(s call.Spec, cause error) error {
	if (*Comm)(p).isNil() {
		return p.Refuse(s, cause)
	}
	defer runtime.KeepAlive(p)
	return p.group.Fail(p.member.blame(cause), cmp.Or(s.Name, s.Verb.String()), false)
}

func (p *port) queue(ctx context.Context, s *call.Spec, waitsElsewhere bool) (*progress.Turn, error) {
	var valid progress.Call
	if err := (*Comm)(p).checkComposed(ctx, s, &valid); err != nil {
		return nil, (*Comm)(p).refuse(s, err)
	}
	return p.group.Queue(ctx, &valid, waitsElsewhere), nil
}

var errBodyPanicked = errors.New("the call panicked")

// play waits for a composed call's turn, and runs its body.
func (p *port) play(ctx context.Context, turn *progress.Turn, body call.Body) (err error) {
	if err := turn.Wait(ctx); err != nil {
		return err
	}
	cause := errBodyPanicked // user code such as a marshaler can, and the turn must still end
	defer func() { err = turn.End(p.member.blame(cause)) }()
	cause = body(ctx, (*inner)(p))
	return nil
}

// blame returns the fault for a body's error, which is this rank's unless it says otherwise.
func (m *member) blame(err error) *fault.Fault {
	if err == nil {
		return nil
	}
	if known, ok := errors.AsType[*OpError](err); ok && len(known.Ranks) > 0 {
		return fault.New(kindOf(err), known.Ranks, "%v", known.Err).Because(known.Err)
	}
	return fault.New(kindOf(err), []int{m.rank}, "on rank %d: %v", m.rank, err).Because(err)
}

// inner is the call.Runner of a composed call's body.
type inner Comm

func (in *inner) Run(ctx context.Context, s call.Spec) (call.Status, error) {
	c := (*Comm)(in)
	if s.Uncounted = true; !s.Verb.Collective() {
		return c.withStatus(ctx, &s)
	}
	var valid progress.Call
	if err := c.check(ctx, &s, &valid); err != nil {
		return call.Status{}, c.refuse(&s, err)
	}
	if c.group.Carrier != nil {
		return call.Status{}, c.group.CarryInner(ctx, &valid)
	}
	return call.Status{}, c.group.RunInner(ctx, &valid)
}

func (p *port) Count(s call.Spec, sent, received int64) {
	if (*Comm)(p).Size() > 1 && !s.Uncounted {
		p.group.Count(s.Verb, s.Name, sent, received)
	}
}

func (p *port) Info() *call.Info {
	if (*Comm)(p).isNil() {
		return &call.Info{Rank: -1}
	}
	return p.info()
}

func (c *Comm) describe() *call.Info {
	cfg, peers := &c.member.config, c.member.endpoint.Peers()
	info := &call.Info{Name: c.Name(), Rank: c.Rank(), Reproducible: cfg.Reproducible, GPUBackend: cfg.GPUBackend, Logger: cfg.Logger}
	for _, world := range c.group.Members {
		info.Members = append(info.Members, call.Member{World: world, Node: peers[world].Node, Process: peers[world].Process})
	}
	return info
}

func (p *port) Attachment(key any, create func() call.Closer) call.Closer {
	if (*Comm)(p).isNil() {
		return create()
	}
	p.member.mu.Lock()
	defer p.member.mu.Unlock()
	attachment := p.held.attachments[key]
	if attachment == nil {
		if attachment = create(); p.held.attachments != nil {
			p.held.attachments[key] = attachment
		}
	}
	return attachment
}

func (p *port) SetRole(r call.Role) { p.group.SetRole(r) }

func (p *port) SetPairwise() { p.group.SetPairwise() }

func (p *port) NewFamily() call.Family {
	p.member.mu.Lock()
	defer p.member.mu.Unlock()
	p.held.family = &family{member: p.member, id: p.group.Context()}
	return p.held.family
}
