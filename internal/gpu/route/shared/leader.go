package shared

import (
	"cmp"
	"context"
	"errors"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// member is a rank of a clique, as its leader sees it.
type member struct {
	layout   call.Layout
	row      []call.Span // replaces the layout's blocks in a V form
	dst, src driver.Ptr
}

func (m *member) sent(to *member) call.Span {
	if m.row != nil {
		return m.row[to.layout.Rank]
	}
	return m.layout.Sent(to.layout.Rank)
}

func (m *member) received(from *member) call.Span {
	if m.row != nil {
		return m.row[m.layout.Ranks+from.layout.Rank]
	}
	return m.layout.Received(from.layout.Rank)
}

// gatherRows gives each leader the blocks of its clique's ranks in a V form.
func (r *Route) gatherRows(ctx context.Context, slot backend.Slot, l *call.Layout) error {
	own := make([]call.Span, 2*l.Ranks)
	for peer := range l.Ranks {
		own[peer], own[l.Ranks+peer] = l.Sent(peer), l.Received(peer)
	}
	r.rows[l.Rank] = own
	if r.allAlone() {
		return nil
	}
	spec := call.Spec{Verb: call.AllToAllV, Type: elem.Uint8, Sparse: true, Src: elem.Bytes(own)}
	spec.Send.Counts, spec.Recv.Counts = make([]int, l.Ranks), make([]int, l.Ranks)
	spec.Send.Counts[r.Leaders[l.Rank]] = len(spec.Src)
	var clique []int
	for peer, leader := range r.Leaders {
		if leader == l.Rank {
			clique, spec.Recv.Counts[peer] = append(clique, peer), len(spec.Src)
		}
	}
	rows := make([]call.Span, len(clique)*len(own))
	for i, peer := range clique {
		r.rows[peer] = rows[i*len(own):][:len(own)]
	}
	spec.Dst = elem.Bytes(rows)
	_, err := slot.Run(ctx, spec)
	return err
}

// lead queues the work of this rank's clique, if it is the leader.
func (r *Route) lead(ctx context.Context, slot backend.Slot, c *gpu.Call, all []gpu.Descriptor) (outcome, error) {
	if r.Leaders[r.info.Rank] != r.info.Rank {
		return moved, nil
	}
	r.work.Reset()
	r.clique = r.clique[:0]
	for rank, leader := range r.Leaders {
		if leader != r.info.Rank {
			continue
		}
		err := r.addMember(ctx, slot, c, rank, all)
		if errors.Is(err, gpu.ErrUnreachable) {
			r.access.Release()
			r.info.Logger.Warn("cannot map the memory of a rank on the same GPU; staging through the host instead",
				zap.String("comm", r.info.Name), zap.Int("peer", r.info.Members[rank].World), zap.Error(err))
			return cannotMap, nil
		}
		if err != nil {
			return moved, err
		}
	}
	if err := cmp.Or(ctx.Err(), c.Alive.Err()); err != nil {
		return moved, err
	}
	op := elem.NoOp
	if c.Verb.Reduces() {
		op = c.Op
		r.addReductions(c.Layout.FansOut())
	} else {
		r.addCopies(c.Layout.FansOut())
	}
	r.refusals = c.GPU.Refusals()
	return running, c.GPU.Combine(c.Type, op, &r.work, c.Stream)
}

func (r *Route) addMember(ctx context.Context, slot backend.Slot, c *gpu.Call, rank int, all []gpu.Descriptor) (err error) {
	peer, m := &all[rank], member{layout: c.Valid.Layout(rank, len(all))}
	if c.Verb.Varying() {
		m.row = r.rows[rank]
	}
	if m.dst, err = c.Map(ctx, slot, &r.access, rank, peer, peer.Dst); err != nil {
		return err
	}
	if m.src, err = c.Map(ctx, slot, &r.access, rank, peer, peer.Src); err != nil {
		return err
	}
	r.clique = append(r.clique, m)
	if peer.Context == all[r.info.Rank].Context {
		return nil
	}
	guard, err := c.Map(ctx, slot, &r.access, rank, peer, peer.Guard)
	r.work.Guards = append(r.work.Guards, guard)
	return err
}

// addCopies reads a block that goes to several ranks only once.
func (r *Route) addCopies(fansOut bool) {
	for i := range r.clique {
		var job *gpu.Job
		for k := range r.clique {
			from, to := &r.clique[i], &r.clique[k]
			sent := from.sent(to)
			source, target := from.src+driver.Ptr(sent.Offset), to.dst+driver.Ptr(to.received(from).Offset)
			if sent.Len == 0 || source == target {
				continue
			}
			if job == nil || !fansOut {
				job = r.work.Add(sent.Len)
				job.Sources = append(job.Sources, source)
			}
			job.Targets = append(job.Targets, target)
		}
	}
}

// addReductions computes a result that goes to several ranks only once.
func (r *Route) addReductions(fansOut bool) {
	var job *gpu.Job
	for k := range r.clique {
		to := &r.clique[k]
		received := to.received(to)
		if received.Len == 0 {
			continue
		}
		if job == nil || !fansOut {
			job = r.work.Add(received.Len)
			for i := range r.clique {
				from := &r.clique[i]
				job.Sources = append(job.Sources, from.src+driver.Ptr(from.sent(to).Offset))
			}
		}
		job.Targets = append(job.Targets, to.dst+driver.Ptr(received.Offset))
	}
}
