// Package peer is the route between the GPUs of a node, over NVLink or PCIe.
//
// Each rank reads its peers' memory and writes only its own. A reduction reads the ranks in
// their order, so its bits are those of the other routes. The ranks wait for each other on
// the host, between kernels.
package peer

import (
	"context"
	"errors"
	"slices"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// shareUnit keeps the shares of a buffer aligned as the buffer is.
const shareUnit = 256

// Route is the peer route of one communicator, for one collective at a time.
type Route struct {
	info   *call.Info
	off    bool // the ranks span nodes, are too many, or have failed to reach each other
	access gpu.Access
	work   gpu.WorkList
}

// New returns the Route of a communicator.
func New(info *call.Info) *Route {
	return &Route{info: info, off: !info.OneNode() || len(info.Members)+1 > gpu.MaxAddresses}
}

// collective is one call on a Route.
type collective struct {
	*Route
	*gpu.Call
	ctx  context.Context
	slot backend.Slot
	all  []gpu.Descriptor
}

// Collective makes a call, or else reports on all ranks that it must take another route.
func (r *Route) Collective(ctx context.Context, slot backend.Slot, c *gpu.Call, all []gpu.Descriptor) (carried bool, _ error) {
	if r.off || slices.ContainsFunc(all, func(d gpu.Descriptor) bool { return d.Private }) ||
		c.Verb.Reduces() && !gpu.HasKernel(c.Type, c.Op) {
		return false, nil
	}
	k := collective{r, c, ctx, slot, all}
	phases := []phase{(*collective).fetchAll}
	if k.worksInShares() {
		phases = []phase{(*collective).computeShare, (*collective).fetchShares}
	}
	if err := k.mapPeers(phases); err != nil || r.off {
		return false, err
	}
	for _, p := range phases {
		if err := k.run(p); err != nil {
			return false, err
		}
		if err := gpu.Barrier(ctx, slot); err != nil {
			return false, err
		}
	}
	// A peer may have entered the last barrier, failed and reused its buffer, all before
	// this rank's kernel read it. One that enters another has stayed until after that.
	return true, gpu.Barrier(ctx, slot)
}

// A phase adds the jobs of one kernel, and returns their operator.
type phase func(*collective) (elem.Op, error)

// mapPeers maps all that the phases need, before any rank writes. If any rank cannot, it
// turns the route off on all.
func (k *collective) mapPeers(phases []phase) error {
	k.work.Reset()
	var err error
	for i := 0; i < len(phases) && err == nil; i++ {
		_, err = phases[i](k)
	}
	k.access.Release()
	if errors.Is(err, gpu.ErrUnreachable) {
		k.GPU.WarnOnce(k.info.Logger, "cannot read another GPU of the node; staging through the host instead",
			zap.String("comm", k.info.Name), zap.Error(err))
	} else if err != nil {
		return err
	}
	reached, err := gpu.OnAllRanks(k.ctx, k.slot, err == nil)
	k.off = !reached
	return err
}

func (k *collective) run(p phase) error {
	defer k.access.Release()
	k.work.Reset()
	op, err := p(k)
	if err != nil {
		return err
	}
	return k.GPU.Finish(k.Stream, k.GPU.Combine(k.Type, op, &k.work, k.Stream))
}

// worksInShares reports whether each rank computes a share of the result, and then fetches
// the others' shares. That spreads the traffic evenly over the links. An allreduce in place
// has no choice, as a rank must not overwrite what its peers still read.
func (k *collective) worksInShares() bool {
	worthIt := k.Layout.Ranks > 2 && k.Longest > k.GPU.Tuning().ChunkBytes/8
	inPlace := slices.ContainsFunc(k.all, func(d gpu.Descriptor) bool { return d.Dst.Ptr == d.Src.Ptr })
	return k.Verb == call.AllReduce && (worthIt || inPlace) || k.Verb == call.Broadcast && worthIt
}

// share returns the part of the result that a rank computes. A broadcast's root has none.
func (k *collective) share(rank int) call.Span {
	whole, ranks := call.Span{Len: k.Longest}, k.Layout.Ranks
	switch {
	case k.Verb == call.AllReduce:
		return whole.Share(rank, ranks, shareUnit)
	case rank == k.Root:
		return call.Span{}
	default:
		return whole.Share((rank-k.Root-1+ranks)%ranks, ranks-1, shareUnit)
	}
}

func (k *collective) fetchAll() (elem.Op, error) { return k.fetch(call.Span{Len: k.Longest}) }

func (k *collective) computeShare() (elem.Op, error) { return k.fetch(k.share(k.Layout.Rank)) }

// fetch copies or reduces a part of each block that the rank receives.
func (k *collective) fetch(part call.Span) (elem.Op, error) {
	l, op, first := &k.Layout, elem.NoOp, k.Layout.Rank // so that not all start with one peer
	if k.Verb.Reduces() {
		op, first = k.Op, 0
	}
	var reduction *gpu.Job
	for i := range l.Ranks {
		from := (first + i) % l.Ranks
		block := l.Received(from).Window(part.Offset, part.Len)
		if block.Len == 0 {
			continue
		}
		src, err := k.Map(k.ctx, k.slot, &k.access, from, &k.all[from], k.all[from].Src)
		if err != nil {
			return op, err
		}
		src += driver.Ptr(k.Origin(from) + part.Offset)
		if op == elem.NoOp {
			k.work.AddCopy(k.Dst.At(block.Offset), src, block.Len)
			continue
		}
		if reduction == nil {
			reduction = k.work.Add(block.Len)
			reduction.Targets = append(reduction.Targets, k.Dst.At(block.Offset))
		}
		reduction.Sources = append(reduction.Sources, src)
	}
	return op, nil
}

// fetchShares copies the other ranks' shares of the result.
func (k *collective) fetchShares() (elem.Op, error) {
	l := &k.Layout
	if k.Verb == call.Broadcast && l.Rank == l.Root {
		return elem.NoOp, nil
	}
	for distance := 1; distance < l.Ranks; distance++ {
		from := (l.Rank + distance) % l.Ranks
		share := k.share(from)
		if share.Len == 0 {
			continue
		}
		result, err := k.Map(k.ctx, k.slot, &k.access, from, &k.all[from], k.all[from].Dst)
		if err != nil {
			return elem.NoOp, err
		}
		k.work.AddCopy(k.Dst.At(share.Offset), result+driver.Ptr(share.Offset), share.Len)
	}
	return elem.NoOp, nil
}
