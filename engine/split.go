package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/vote"
)

// NoColor is the colour of a rank that joins none of a Split's communicators.
const NoColor = -1

// Split is a collective that gives the ranks of each colour a communicator of
// their own, ordered by key and then by rank. Colours are not negative, except
// NoColor, which gives nil, nil. A split opens no connection.
func (c *Comm) Split(ctx context.Context, color, key int, opts ...CommOption) (*Comm, error) {
	return c.split(ctx, "split", "/"+strconv.Itoa(color), color, key, opts)
}

// Dup is a collective that returns a communicator of the same ranks, whose calls
// are independent of c's.
func (c *Comm) Dup(ctx context.Context, opts ...CommOption) (*Comm, error) {
	return c.split(ctx, "dup", "/dup", 0, 0, opts)
}

// A bid is what a rank brings to a split.
type bid struct{ color, key, context, transport, world int64 }

func (c *Comm) split(ctx context.Context, op, suffix string, color, key int, opts []CommOption) (*Comm, error) {
	spec := call.Spec{Verb: call.AllGather, Name: op, Type: elem.Uint8, Uncounted: true}
	if c.isNil() {
		return nil, c.refuse(&spec, errNilComm)
	}
	settings := c.settings.derive(suffix, opts)
	if color < NoColor {
		settings.err = fmt.Errorf("the colour is %d, and must be 0 or more, or NoColor", color)
	}
	if settings.err != nil {
		return nil, c.refuse(&spec, settings.err)
	}
	c.splitting.Lock()
	group := c.group.Derive(color)
	if group == nil {
		c.splitting.Unlock()
		return nil, c.refuse(&spec, ErrClosed)
	}

	bids := make([]bid, c.Size())
	bids[c.Rank()] = bid{int64(color), int64(key), int64(group.Context()), int64(settings.transport), int64(c.member.rank)}
	spec.Dst, spec.Src = elem.Bytes(bids), elem.Bytes(bids[c.Rank():][:1])
	exchange := c.start(ctx, &spec, nil)
	c.splitting.Unlock()
	err := exchange.Wait()
	var mine layout
	if err == nil {
		var f *fault.Fault
		if mine, f = c.divide(bids, color); f != nil {
			err = c.group.Fail(f, op, false)
		}
	}
	if err != nil || color == NoColor {
		_ = group.Release() // it has sent nothing
		return nil, err
	}
	return c.member.open(group, c, mine.ranks, mine.contexts, settings), nil
}

// divide returns the ranks of one colour. It checks all colours, so that every
// rank comes to the same verdict.
func (c *Comm) divide(bids []bid, color int) (mine layout, _ *fault.Fault) {
	slices.SortStableFunc(bids, func(a, b bid) int { return cmp.Or(cmp.Compare(a.color, b.color), cmp.Compare(a.key, b.key)) })
	for len(bids) > 0 {
		var part layout
		var choices []transportChoice
		first := bids[0]
		for ; len(bids) > 0 && bids[0].color == first.color; bids = bids[1:] {
			b := bids[0]
			part.ranks, part.contexts = append(part.ranks, int(b.world)), append(part.contexts, uint32(b.context))
			choices = append(choices, transportChoice(b.transport))
		}
		if first.color == NoColor {
			continue
		}
		if f := cmp.Or(checkOneTransport(part.ranks, choices), c.checkReach(choices[0], part.ranks)); f != nil {
			return layout{}, f
		}
		if first.color == int64(color) {
			mine = part
		}
	}
	return mine, nil
}

// checkOneTransport refuses world ranks that have not all made the same choice.
func checkOneTransport(ranks []int, choices []transportChoice) *fault.Fault {
	d := vote.Count(choices, func(i int) int { return ranks[i] })
	if d == nil {
		return nil
	}
	clauses := make([]string, len(d.Factions))
	for i, f := range d.Factions {
		clauses[i] = fault.RankList(f.Ranks) + " chose " + transportNames[choices[f.First]]
	}
	return fault.New(fault.Mismatch, d.Blamed, "all must choose one transport, but %s", strings.Join(clauses, ", "))
}

// checkReach refuses shared memory alone for world ranks that span nodes.
func (c *Comm) checkReach(transport transportChoice, ranks []int) *fault.Fault {
	if transport != shmOnly {
		return nil
	}
	peers := c.member.endpoint.Peers()
	if i := slices.IndexFunc(ranks, func(rank int) bool { return peers[rank].Node != peers[ranks[0]].Node }); i >= 0 {
		return fault.New(fault.Invalid, ranks[i:i+1],
			"the transport is shm, but ranks %d and %d are on different nodes; use auto or tcp", ranks[0], ranks[i])
	}
	return nil
}

// Shrink returns a communicator of c's living ranks, in order. All of them call
// it, and all get the same ranks, even if another dies meanwhile; the result may
// then have failed already, and can be shrunk in turn. It works on a failed
// communicator, and leaves c as it is. A rank that has closed c counts as gone,
// and a frozen one is waited for. After a timeout or cancellation, another call
// takes up the same agreement, with the transport that the first one chose.
func (c *Comm) Shrink(ctx context.Context, opts ...CommOption) (*Comm, error) {
	const op = "shrink"
	if c.isNil() {
		return nil, localError(fault.Invalid, op, errNilComm)
	}
	if ctx == nil {
		return nil, localError(fault.Invalid, op, errNilContext)
	}
	// A bad option must not keep the others waiting, so it is reported afterwards.
	settings := c.settings.derive("/shrunk", opts)
	group, survivors, err := c.group.Shrink(ctx, uint32(settings.transport))
	if err != nil {
		return nil, err
	}
	var living layout
	var choices []transportChoice
	for _, s := range survivors {
		living.ranks, living.contexts = append(living.ranks, s.Rank), append(living.contexts, s.Context)
		choices = append(choices, transportChoice(s.Choice))
		if s.Rank == c.member.rank {
			settings.transport = transportChoice(s.Choice)
		}
	}
	shrunk := c.member.open(group, c, living.ranks, living.contexts, settings)
	f := cmp.Or(checkOneTransport(living.ranks, choices), c.checkReach(settings.transport, living.ranks))
	if settings.err != nil {
		f = c.invalid(settings.err)
	}
	if f != nil {
		defer shrunk.Close()
		return nil, group.Fail(f, op, false)
	}
	return shrunk, nil
}
