// Package stats holds what communicators count.
//
// Payload bytes are logical, not wire traffic. For B bytes a rank (or block)
// among n ranks, a call adds (sent, received):
//
//	                         root, or all     others
//	Broadcast                B, 0             0, B
//	Gather, Reduce           0, B(n−1)        B, 0
//	Scatter                  B(n−1), 0        0, B
//	AllReduce, AllGather     B, B(n−1)
//	Scan, ExScan on rank r   B, Br            (the last rank sends nothing)
//	ReduceScatter, AllToAll  B(n−1), B(n−1)
//	Send, Recv               the bytes delivered
//
// AllReduceFunc counts as AllReduce does, under a name of its own.
// V forms count each block at its own length. Set-up traffic, sends to oneself,
// communicators of one rank and calls that fail count no bytes.
//
// Times are those of the calls that succeeded. Reading the clock would slow the
// smallest calls noticeably, so the first microseconds of a call of up to 64 KiB
// are estimated from a sample of such calls, and requests of that size which come
// in quick succession share readings. All waiting, all larger calls, and every
// call of a job that is traced are measured.
package stats

import "time"

// Snapshot is one rank's counters at one moment.
type Snapshot struct {
	BytesSent, BytesReceived int64

	// Barriers counts every barrier. The other three count those on a Manager's
	// Trainer, InterTrainer and World communicators.
	Barriers, TrainerBarriers, InterTrainerBarriers, GlobalBarriers int64

	// Time and Wait are the sums of those in Ops.
	Time, Wait time.Duration

	// Ops breaks the counters down by operation: "allreduce", "send", and so on.
	Ops map[string]Op

	// Wire is what the transports carried, headers and set-up included.
	Wire map[Route]Traffic
}

// Op counts the completed calls of one operation.
type Op struct {
	Calls, BytesSent, BytesReceived int64

	// Time runs from each call's start to its end, so calls that overlap count twice.
	// Wait is the part of it in which the caller was blocked and no data moved.
	Time, Wait time.Duration
}

// Route is a peer, by its world rank, and the transport that reaches it.
type Route struct {
	Peer      int
	Transport string
}

// Traffic counts the bytes on a Route.
type Traffic struct {
	BytesSent, BytesReceived int64
}

// Add returns the sum of s and t, sharing no memory with either.
func (s Snapshot) Add(t Snapshot) Snapshot {
	return Snapshot{
		BytesSent:            s.BytesSent + t.BytesSent,
		BytesReceived:        s.BytesReceived + t.BytesReceived,
		Barriers:             s.Barriers + t.Barriers,
		TrainerBarriers:      s.TrainerBarriers + t.TrainerBarriers,
		InterTrainerBarriers: s.InterTrainerBarriers + t.InterTrainerBarriers,
		GlobalBarriers:       s.GlobalBarriers + t.GlobalBarriers,
		Time:                 s.Time + t.Time,
		Wait:                 s.Wait + t.Wait,
		Ops: merge(s.Ops, t.Ops, func(a, b Op) Op {
			return Op{a.Calls + b.Calls, a.BytesSent + b.BytesSent, a.BytesReceived + b.BytesReceived, a.Time + b.Time, a.Wait + b.Wait}
		}),
		Wire: merge(s.Wire, t.Wire, func(a, b Traffic) Traffic {
			return Traffic{a.BytesSent + b.BytesSent, a.BytesReceived + b.BytesReceived}
		}),
	}
}

func merge[K comparable, V any](a, b map[K]V, add func(V, V) V) map[K]V {
	if len(a)+len(b) == 0 {
		return nil
	}
	sum := make(map[K]V, max(len(a), len(b)))
	for _, part := range []map[K]V{a, b} {
		for key, value := range part {
			sum[key] = add(sum[key], value)
		}
	}
	return sum
}
