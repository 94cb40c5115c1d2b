package engine

import (
	"context"
	"fmt"
	"math"
	"math/bits"
	"time"

	"github.com/lbcomm/lbcomm/engine/internal/bootstrap"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/trace"
	"github.com/lbcomm/lbcomm/stats"
)

// Span begins a stretch of this rank's own work, which the job's trace shows
// beside its calls. Any of the rank's communicators serves. Without a trace it
// returns nil, whose End does nothing.
//
//	defer c.Span("forward").End()
func (c *Comm) Span(name string) *stats.Span {
	if c.isNil() || c.member.endpoint.Tracer() == nil {
		return nil
	}
	return (*stats.Span)(c.member.endpoint.Tracer().Begin(name))
}

// trace starts to record a rank whose clock is offset behind rank 0's.
func (c *Comm) trace(job *bootstrap.Job, offset time.Duration) error {
	cfg := &c.member.config
	recorder, err := trace.Open(trace.Options{
		Path: cfg.Trace, Job: job.ID, Rank: job.Rank, Size: len(job.Peers), Host: job.Peers[job.Rank].Host,
		Offset: offset, Logger: cfg.Logger,
	})
	if err != nil {
		return fmt.Errorf("the trace (LBCOMM_TRACE) cannot be written: %w", err)
	}
	c.member.endpoint.Trace(recorder)
	return nil
}

// traceAligned is trace for the ranks of a new world that have clocks of their own.
func (c *Comm) traceAligned(ctx context.Context, job *bootstrap.Job) error {
	offset, err := c.clockOffset(ctx, job.Peers)
	if err != nil {
		return err
	}
	if err := c.trace(job, offset); err != nil {
		return c.group.Fail(c.invalid(err), initOp, false)
	}
	// No rank goes on, and perhaps dies, before all are in the trace.
	return c.collective(ctx, &call.Spec{Verb: call.Barrier, Name: initOp, Uncounted: true})
}

// clockOffset returns how far this process's clock is behind rank 0's. The first
// rank of each node measures it; the others share that rank's wall clock.
func (c *Comm) clockOffset(ctx context.Context, peers []bootstrap.Peer) (time.Duration, error) {
	var firsts []int // by node
	for rank, peer := range peers {
		if peer.Node == len(firsts) {
			firsts = append(firsts, rank)
		}
	}
	type clock struct{ offset, epoch time.Duration }
	clocks, node := make([]clock, len(peers)), peers[c.Rank()].Node
	mine := clocks[c.Rank():][:1]
	if mine[0].epoch = trace.Epoch(); firsts[node] == c.Rank() {
		var err error
		if mine[0].offset, err = c.relayTime(ctx, firsts, node); err != nil {
			return 0, err
		}
	}
	err := c.collective(ctx, &call.Spec{
		Verb: call.AllGather, Name: initOp, Type: elem.Uint8, Uncounted: true, Dst: elem.Bytes(clocks), Src: elem.Bytes(mine),
	})
	first := clocks[firsts[node]]
	return first.offset + mine[0].epoch - first.epoch, err
}

// clockRounds is how many round trips compare two clocks.
const clockRounds = 16

// relayTime passes rank 0's time down a binomial tree of ranks, of which this is
// the ith. The quickest round trip counts, and its halves are taken to be equal.
func (c *Comm) relayTime(ctx context.Context, ranks []int, i int) (offset time.Duration, err error) {
	reading := make([]time.Duration, 1)
	pass := func(verb call.Verb, peer int) {
		s := call.Spec{Verb: verb, Name: initOp, Type: elem.Int64, Root: ranks[peer], Library: true, Uncounted: true, Src: elem.Bytes(reading)}
		if verb == call.Recv {
			s.Dst, s.Src = s.Src, nil
		}
		if err == nil {
			_, err = c.withStatus(ctx, &s)
		}
	}
	stride, quickest := 1<<bits.Len(uint(i)), time.Duration(math.MaxInt64)
	for round := 0; i > 0 && round < clockRounds; round++ {
		asked := trace.Now()
		pass(call.Send, i-stride/2)
		pass(call.Recv, i-stride/2)
		if trip := trace.Now() - asked; trip < quickest {
			quickest, offset = trip, reading[0]-(asked+trip/2)
		}
	}
	for ; i+stride < len(ranks); stride *= 2 {
		for range clockRounds {
			pass(call.Recv, i+stride)
			reading[0] = trace.Now() + offset
			pass(call.Send, i+stride)
		}
	}
	return offset, err
}
