package comm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/progress"
	"github.com/lbcomm/lbcomm/internal/core/watch"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// Subset returns a communicator of some of c's ranks, in the given order, as
// MPI_Comm_create_group does: only those ranks call it. They pass the same ranks and
// key, and no other call on c has both. The result carries collectives, and no messages.
//
// Subset does not wait. The members meet in the result's first slot, by messages on c,
// and calls queue behind that. If ctx ends or c fails before they have met, the result fails.
func (c *Comm) Subset(ctx context.Context, key uint64, ranks []int, option Option) (*Comm, error) {
	const op = "subset"
	if !slices.Contains(ranks, c.Rank()) {
		return nil, fault.Local(fault.Invalid, op, fmt.Errorf("rank %d is not among ranks %v", c.Rank(), ranks))
	}
	members := make([]int, len(ranks))
	for i, rank := range ranks {
		members[i], key = c.WorldRank(rank), call.Mix(key, uint64(rank))
	}
	group := c.group.DeriveByKey(key)
	if group == nil {
		return nil, c.Err()
	}
	child := c.member.newComm(group, c, members, c.settings.derive("/subset", option))
	ranks = slices.Clone(ranks)
	child.StartExclusive(ctx, call.Spec{Verb: call.Barrier, Name: op, Uncounted: true}, func(ctx context.Context, _ call.Runner) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(child.Alive(), cancel)()
		contexts, err := c.gatherContexts(ctx, op, ranks, group)
		switch {
		case err == nil:
			child.connect(contexts)
		case !errors.Is(err, context.DeadlineExceeded):
		case ctx.Err() != nil: // err blames only the neighbour, who may be waiting too
			child.slot.Expire(watch.DeadlinePassed)
		default:
			child.slot.Expire(watch.TimedOutAfter(c.settings.timeout))
		}
		return err
	})
	return child, nil
}

// FailWith makes c fail when other does, with the same cause, though not when other closes.
// It keeps neither from being collected.
func (c *Comm) FailWith(other *Comm) {
	group, source, rank := c.group, other.group, c.member.rank
	stop := context.AfterFunc(source.Alive(), func() {
		if err := source.Err(); !errors.Is(err, fault.ErrClosed) {
			group.Abort(fault.OfError(rank, err))
		}
	})
	context.AfterFunc(group.Alive(), func() { stop() })
}

// Closed reports whether c has closed on this rank. Unlike Err, it does not count as the
// program's having seen a failure.
func (c *Comm) Closed() bool {
	c.member.mu.Lock()
	defer c.member.mu.Unlock()
	return c.held.attachments == nil
}

// gatherContexts returns the contexts that the ranks have reserved for a group. It is
// Bruck's allgather, by messages whose tag tells the groups apart.
func (c *Comm) gatherContexts(ctx context.Context, op string, ranks []int, group *progress.Group) ([]uint32, error) {
	n, me := len(ranks), slices.Index(ranks, c.Rank())
	contexts := make([]uint32, n) // from this rank on, cyclically
	contexts[0] = group.Context()
	for have := 1; have < n; have *= 2 {
		more := min(have, n-have)
		send := call.Spec{Verb: call.Send, Name: op, Type: elem.Uint32, Tag: int(group.ID() % call.MaxTag), Library: true, Uncounted: true}
		recv := send
		send.Root, send.Src = ranks[(me+n-have)%n], elem.Bytes(contexts[:more])
		recv.Verb, recv.Root, recv.Dst = call.Recv, ranks[(me+have)%n], elem.Bytes(contexts[have:][:more])
		if _, err := c.Exchange(ctx, &send, &recv); err != nil {
			return nil, err
		}
	}
	return slices.Concat(contexts[n-me:], contexts[:n-me]), nil
}
