package comm

import (
	"context"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/bootstrap"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/stats"
)

// Span is engine.Comm.Span.
func (c *Comm) Span(name string) *stats.Span {
	if c.isNil() {
		return nil
	}
	var span *trace.Span
	if recorder := c.member.endpoint.Tracer(); recorder != nil {
		span = recorder.Begin(name)
	}
	if profiler, err := backend.Lookup[trace.Profiler](backend.Profiler); err == nil {
		span = trace.Profile(span, profiler, name)
	}
	return (*stats.Span)(span)
}

// A timeline is a rank's place in a trace. A world that is made from another goes on in its trace.
type timeline struct {
	id     uuid.UUID     // of the trace; zero if there is none yet
	offset time.Duration // from this process's clock to the trace's
}

func (c *Comm) traceOptions(job *bootstrap.Job, t timeline) trace.Options {
	cfg := &c.member.config
	return trace.Options{
		Path: cfg.Trace, Job: job.ID, Rank: job.Rank, Size: len(job.Peers), Host: job.Peers[job.Rank].Host,
		Continues: t.id, Offset: t.offset, Logger: cfg.Logger,
	}
}

func unwritableTrace(cause error) error {
	return fmt.Errorf("the trace (LBCOMM_TRACE) cannot be written: %w", cause)
}

// trace starts to record a rank of RunLocal.
func (c *Comm) trace(job *bootstrap.Job) error {
	recorder, err := trace.Open(c.traceOptions(job, timeline{}))
	if err != nil {
		return unwritableTrace(err)
	}
	c.record(recorder, 0)
	return nil
}

func (c *Comm) record(recorder *trace.Recorder, offset time.Duration) {
	c.member.timeline = timeline{recorder.ID(), offset}
	c.member.endpoint.Trace(recorder)
}

// traceAligned is trace for the ranks of a new world that have clocks of their own,
// and may be on several nodes. past is the rank's timeline in the world that it comes from.
func (c *Comm) traceAligned(ctx context.Context, job *bootstrap.Job, past timeline) error {
	t, err := c.alignClocks(ctx, job.Peers, past)
	if err != nil {
		return err
	}
	recorder, err := trace.OpenTogether(c.traceOptions(job, t), func(id uuid.UUID) ([]uuid.UUID, error) {
		return allGatherAtInit(ctx, c, id)
	})
	if err != nil { // if an allgather has failed, Fail returns its error
		return c.group.Fail(fault.OfArgument(c.member.rank, unwritableTrace(err)), initOp)
	}
	c.record(recorder, t.offset)
	// No rank goes on, and perhaps dies, before all are in the trace.
	return c.runCollective(ctx, call.Spec{Verb: call.Barrier, Name: initOp, Uncounted: true})
}

// alignClocks puts this rank on the timeline of the first rank that has one, or else on rank 0's clock.
// The first rank of each node measures how far it is behind rank 0; the others share its wall clock.
func (c *Comm) alignClocks(ctx context.Context, peers []bootstrap.Peer, past timeline) (timeline, error) {
	var firsts []int // by node
	for rank, peer := range peers {
		if peer.Node == len(firsts) {
			firsts = append(firsts, rank)
		}
	}
	type clock struct {
		offset, epoch time.Duration
		past          timeline
	}
	mine, node := clock{epoch: trace.Epoch(), past: past}, peers[c.Rank()].Node
	if firsts[node] == c.Rank() {
		var err error
		mine.offset, err = c.relayTime(ctx, firsts, node)
		if err != nil {
			return timeline{}, err
		}
	}
	clocks, err := allGatherAtInit(ctx, c, mine)
	behindRank0 := func(rank int) time.Duration {
		first := clocks[firsts[peers[rank].Node]]
		return first.offset + clocks[rank].epoch - first.epoch
	}
	keeper := max(0, slices.IndexFunc(clocks, func(c clock) bool { return c.past.id != uuid.Nil }))
	t := clocks[keeper].past
	t.offset += behindRank0(c.Rank()) - behindRank0(keeper)
	return t, err
}

// allGatherAtInit gathers a value that holds no pointers, uncounted.
func allGatherAtInit[T any](ctx context.Context, c *Comm, mine T) ([]T, error) {
	all := make([]T, c.Size())
	return all, c.runCollective(ctx, call.Spec{
		Verb: call.AllGather, Name: initOp, Type: elem.Uint8, Uncounted: true, Dst: elem.Bytes(all), Src: elem.Bytes([]T{mine}),
	})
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
			_, err = c.Run(ctx, s)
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
