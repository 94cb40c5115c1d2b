package report

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
)

type interval struct{ from, to time.Duration }

func (i interval) length() time.Duration { return i.to - i.from }

// A wait is a time in which a rank was blocked in a call that another had yet to make.
type wait struct {
	interval
	on int
}

// blame is who waited for whom. Its slices are by rank.
type blame struct {
	waits  [][]wait     // in order, and disjoint
	late   [][]interval // when others were waiting for the rank; they may overlap
	caused []time.Duration
}

// A part is one rank's call.
type part struct {
	*trace.Call
	rank int
}

func (p part) broken() bool { return p.Unfinished || p.Err != "" }

func assignBlame(t *trace.Trace) *blame {
	n := len(t.Ranks)
	b := &blame{make([][]wait, n), make([][]interval, n), make([]time.Duration, n)}
	collectives := make(map[uint64][]part) // by communicator
	members := make(map[uint64][]int)      // likewise
	messages := make(map[channel][]part)
	for rank := range t.Ranks {
		for _, comm := range t.Ranks[rank].Comms {
			members[comm] = append(members[comm], rank)
		}
		for i := range t.Ranks[rank].Calls {
			if p := (part{&t.Ranks[rank].Calls[i], rank}); p.Seq > 0 {
				collectives[p.Comm.ID] = append(collectives[p.Comm.ID], p)
			} else if p.Peer != trace.NoPeer && p.Peer < n {
				key := channel{p.Comm.ID, rank, p.Peer, p.Tag, p.Op == "send"}
				messages[key] = append(messages[key], p)
			}
		}
	}
	for comm, parts := range collectives {
		b.matchCollectives(parts, members[comm])
	}
	for key, parts := range messages {
		b.matchMessages(parts, messages[channel{key.comm, key.peer, key.rank, key.tag, !key.sending}])
	}
	for rank, waits := range b.waits {
		b.waits[rank] = disjoint(waits)
	}
	for _, waits := range b.waits {
		for _, w := range waits {
			b.charge(w, maxChain)
		}
	}
	return b
}

// matchCollectives takes all parts on one communicator, in rank order, and the ranks
// that are known to belong to it.
func (b *blame) matchCollectives(parts []part, members []int) {
	lastSeq := make(map[int]uint64) // by rank
	for _, p := range parts {
		lastSeq[p.rank] = max(lastSeq[p.rank], p.Seq)
	}
	hindmost := parts[0].rank
	for _, p := range parts {
		if lastSeq[p.rank] < lastSeq[hindmost] {
			hindmost = p.rank
		}
	}
	if i := slices.IndexFunc(members, func(rank int) bool { return lastSeq[rank] == 0 }); i >= 0 {
		hindmost = members[i]
	}
	slices.SortFunc(parts, func(p, q part) int { return cmp.Or(cmp.Compare(p.Seq, q.Seq), cmp.Compare(p.Start, q.Start)) })
	for len(parts) > 0 {
		call := parts[:sort.Search(len(parts), func(i int) bool { return parts[i].Seq > parts[0].Seq })]
		for _, p := range call {
			if p.broken() && lastSeq[hindmost] < p.Seq { // it never came
				b.note(p, hindmost, p.End)
			} else {
				b.noteLastBefore(p, call)
			}
		}
		parts = parts[len(call):]
	}
}

// A channel is one end of the messages that can match each other.
type channel struct {
	comm            uint64
	rank, peer, tag int
	sending         bool
}

func (b *blame) matchMessages(parts, others []part) {
	for _, p := range parts {
		if p.broken() {
			b.note(p, p.Peer, p.End)
		} else {
			b.noteLastBefore(p, others)
		}
	}
}

// noteLastBefore blames the last of others, which are in order, to start before p ended.
func (b *blame) noteLastBefore(p part, others []part) {
	if i := sort.Search(len(others), func(i int) bool { return others[i].Start > p.End }); i > 0 {
		b.note(p, others[i-1].rank, others[i-1].Start)
	}
}

// note counts no more than the time that p's caller was blocked, since the caller
// of a request may have had other work.
func (b *blame) note(p part, on int, arrival time.Duration) {
	if length := min(p.Wait, arrival-p.Start); length > 0 && on != p.rank {
		b.waits[p.rank] = append(b.waits[p.rank], wait{interval{arrival - length, arrival}, on})
	}
}

func disjoint(waits []wait) []wait {
	slices.SortFunc(waits, func(v, w wait) int { return cmp.Or(cmp.Compare(v.from, w.from), cmp.Compare(v.on, w.on)) })
	kept, covered := waits[:0], time.Duration(0)
	for _, w := range waits {
		w.from = max(w.from, covered)
		if w.length() > 0 {
			kept, covered = append(kept, w), w.to
		}
	}
	return kept
}

// maxChain bounds how far blame is passed on, since a deadlock is a circle.
const maxChain = 16

// charge gives w to the awaited rank, but passes on the times when that one was
// itself waiting. So a slow rank's partners are not blamed for being held up.
func (b *blame) charge(w wait, links int) {
	theirs := b.waits[w.on]
	first := sort.Search(len(theirs), func(i int) bool { return theirs[i].to > w.from })
	for _, next := range theirs[first:] {
		if next.from >= w.to || links == 0 {
			break
		}
		next.from, next.to = max(next.from, w.from), min(next.to, w.to)
		b.own(w.on, interval{w.from, next.from})
		b.charge(next, links-1)
		w.from = next.to
	}
	b.own(w.on, w.interval)
}

func (b *blame) own(rank int, i interval) {
	if i.length() > 0 {
		b.late[rank] = append(b.late[rank], i)
		b.caused[rank] += i.length()
	}
}
