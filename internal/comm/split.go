package comm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/vote"
)

// NoColor is the colour of a rank that joins none of a Split's communicators.
const NoColor = -1

// Split is engine.Comm.Split. option may be nil.
func (c *Comm) Split(ctx context.Context, color, key int, option Option) (*Comm, error) {
	return c.split(ctx, "split", "/"+strconv.Itoa(color), color, key, option)
}

// Dup is engine.Comm.Dup. option may be nil.
func (c *Comm) Dup(ctx context.Context, option Option) (*Comm, error) {
	return c.split(ctx, "dup", "/dup", 0, 0, option)
}

// A choice is what a rank brings to a split.
type choice struct{ color, key, context, transport, world int64 }

func (c *Comm) split(ctx context.Context, op, suffix string, color, key int, option Option) (*Comm, error) {
	spec := call.Spec{Verb: call.AllGather, Name: op, Type: elem.Uint8, Uncounted: true}
	if c.isNil() {
		return nil, c.Refuse(spec, errNilComm)
	}
	settings := c.settings.derive(suffix, option)
	if ctx == nil {
		settings.err = fault.ErrNilContext
	}
	if color < NoColor {
		settings.err = fmt.Errorf("the colour is %d, and must be 0 or more, or NoColor", color)
	}
	if settings.err != nil {
		return nil, c.Refuse(spec, settings.err)
	}
	c.splitting.Lock()
	group := c.group.Derive(color)
	if group == nil {
		c.splitting.Unlock()
		return nil, c.Refuse(spec, fault.ErrClosed)
	}

	all := make([]choice, c.Size())
	all[c.Rank()] = choice{int64(color), int64(key), int64(group.Context()), int64(settings.transport), int64(c.member.rank)}
	spec.Dst, spec.Src = elem.Bytes(all), elem.Bytes(all[c.Rank():][:1])
	exchange := c.start(ctx, &spec, nil)
	c.splitting.Unlock()
	err := exchange.Wait()
	var mine roster
	if err == nil {
		var f *fault.Fault
		mine, f = c.divide(all, color)
		if f != nil {
			err = c.group.Fail(f, op)
		}
	}
	if err != nil && color != NoColor && !errors.Is(err, fault.ErrClosed) {
		group.FailElsewhere(fault.OfError(c.member.rank, err))
	}
	if err != nil || color == NoColor {
		_ = group.Release() // it has sent nothing
		return nil, err
	}
	return c.member.open(group, c, mine.ranks, mine.contexts, settings), nil
}

// divide returns the ranks of one colour. It checks all colours, so that every
// rank comes to the same conclusion.
func (c *Comm) divide(all []choice, color int) (mine roster, _ *fault.Fault) {
	slices.SortStableFunc(all, func(a, b choice) int { return cmp.Or(cmp.Compare(a.color, b.color), cmp.Compare(a.key, b.key)) })
	for len(all) > 0 {
		var part roster
		var transports []transportChoice
		first := all[0]
		for ; len(all) > 0 && all[0].color == first.color; all = all[1:] {
			b := all[0]
			part.ranks, part.contexts = append(part.ranks, int(b.world)), append(part.contexts, uint32(b.context))
			transports = append(transports, transportChoice(b.transport))
		}
		if first.color == NoColor {
			continue
		}
		if f := cmp.Or(checkOneTransport(part.ranks, transports), c.checkReach(transports[0], part.ranks)); f != nil {
			return roster{}, f
		}
		if first.color == int64(color) {
			mine = part
		}
	}
	return mine, nil
}

// checkOneTransport refuses world ranks that have not all made the same choice.
func checkOneTransport(ranks []int, transports []transportChoice) *fault.Fault {
	d := vote.Count(transports, func(i int) int { return ranks[i] })
	if d == nil {
		return nil
	}
	clauses := make([]string, len(d.Factions))
	for i, f := range d.Factions {
		clauses[i] = fault.RankList(f.Ranks) + " chose " + transportNames[transports[f.First]]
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
