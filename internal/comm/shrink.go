package comm

import (
	"cmp"
	"context"

	"github.com/lbcomm/lbcomm/internal/fault"
)

// Shrink is engine.Comm.Shrink. option may be nil.
func (c *Comm) Shrink(ctx context.Context, option Option) (*Comm, error) {
	const op = "shrink"
	if c.isNil() {
		return nil, fault.Local(fault.Invalid, op, errNilComm)
	}
	if ctx == nil {
		return nil, fault.Local(fault.Invalid, op, fault.ErrNilContext)
	}
	// A bad option must not keep the others waiting, so it is reported afterwards.
	settings := c.settings.derive("/shrunk", option)
	group, survivors, err := c.group.Shrink(ctx, uint32(settings.transport))
	if err != nil {
		return nil, err
	}
	if err := c.member.checkCurrent(op); err != nil {
		_ = group.Release() // it has sent nothing
		return nil, err
	}
	var living roster
	var transports []transportChoice
	for _, s := range survivors {
		living.ranks, living.contexts = append(living.ranks, s.Rank), append(living.contexts, s.Context)
		transports = append(transports, transportChoice(s.Choice))
		if s.Rank == c.member.rank {
			settings.transport = transportChoice(s.Choice)
		}
	}
	shrunk := c.member.open(group, c, living.ranks, living.contexts, settings)
	f := cmp.Or(checkOneTransport(living.ranks, transports), c.checkReach(settings.transport, living.ranks))
	if settings.err != nil {
		f = fault.OfArgument(c.member.rank, settings.err)
	}
	if f != nil {
		defer shrunk.Close()
		return nil, group.Fail(f, op)
	}
	return shrunk, nil
}
