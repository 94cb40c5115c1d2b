package conformance

import (
	"math/rand/v2"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/stats"
)

// model says what a Case means among n ranks. Every collective is a set of
// blocks, each from one rank's src to one rank's dst; a reduction folds all
// that land on the same place.
type model struct {
	Case
	n int
	// rough is [source.rough].
	rough bool
}

// splitsSrc reports whether src has a block for each receiver, not one for all.
func (m model) splitsSrc() bool {
	switch m.verb {
	case call.Scatter, call.ScatterV, call.AllToAll, call.AllToAllV, call.ReduceScatter, call.ReduceScatterV:
		return true
	}
	return false
}

// splitsDst reports whether dst has a block for each sender.
func (m model) splitsDst() bool {
	switch m.verb {
	case call.Gather, call.GatherV, call.AllGather, call.AllGatherV, call.AllToAll, call.AllToAllV:
		return true
	}
	return false
}

func (m model) fromRoot() bool {
	return m.verb == call.Broadcast || m.verb == call.Scatter || m.verb == call.ScatterV
}

func (m model) sends(rank int) bool {
	return m.verb != call.Barrier && (!m.fromRoot() || rank == m.root)
}

func (m model) receives(rank int) bool {
	if m.verb == call.ExScan {
		return rank > 0
	}
	return m.verb != call.Barrier && (!m.verb.Rooted() || m.fromRoot() || rank == m.root)
}

// reaches reports whether one rank's src has a part in another's dst.
func (m model) reaches(from, to int) bool {
	return m.sends(from) && m.receives(to) && (!m.verb.Scans() || from < to || from == to && m.verb == call.Scan)
}

// length returns the elements in the block between two ranks.
func (m model) length(from, to int) int {
	switch {
	case !m.uneven():
		return m.count
	case m.verb == call.AllToAllV:
		return m.counts[from*m.n+to]
	case m.splitsSrc():
		return m.counts[to]
	default:
		return m.counts[from]
	}
}

// buffer is the shape of a src or dst, with a block for every peer. Where the
// buffer is not split, they all coincide.
type buffer struct {
	engine.Blocks
	length int
}

func (m model) src(rank int) buffer {
	b := m.arrange(m.splitsSrc(), m.random(rank, sendStream), func(to int) int { return m.length(rank, to) })
	if m.spaced() && m.spacing == sharedSends {
		clear(b.Offsets)
	}
	return b
}

func (m model) dst(rank int) buffer {
	return m.arrange(m.splitsDst(), m.random(rank, recvStream), func(from int) int { return m.length(from, rank) })
}

// spaced reports whether the call passes Offsets.
func (m model) spaced() bool {
	return m.uneven() && m.verb != call.ReduceScatterV && m.spacing != packed
}

func (m model) arrange(split bool, rng *rand.Rand, length func(peer int) int) buffer {
	b := buffer{Blocks: engine.Blocks{Counts: make([]int, m.n), Offsets: make([]int, m.n)}}
	for peer := range m.n {
		b.Counts[peer] = length(peer)
	}
	switch {
	case !split:
		b.length = b.Counts[0]
	case m.spaced():
		b.length = rng.IntN(3)
		for _, peer := range rng.Perm(m.n) {
			b.Offsets[peer] = b.length
			b.length += b.Counts[peer] + rng.IntN(3)
		}
	default:
		for peer, count := range b.Counts {
			b.Offsets[peer] = b.length
			b.length += count
		}
	}
	return b
}

// period is the length after which a rank's src repeats, so that large cases
// are filled and checked at the speed of copy. It is prime, and so shares no
// factor with a chunk's size.
const period = 509

// input returns a rank's src, or one period of it if it is longer.
func (m model) input(rank, length int) []byte {
	row, rng := allocate(min(length, period)*m.typ.size), m.random(rank, dataStream)
	if m.verb.Reduces() {
		m.typ.fill(row, source{rng, m.op, rank, m.rough})
		return row
	}
	for i := range row {
		row[i] = byte(rng.Uint32())
	}
	return row
}

// writeOutput writes what a rank should receive, and nothing else, into dst.
func (m model) writeOutput(dst []byte, rank int) {
	if !m.receives(rank) {
		return
	}
	size, blocks := m.typ.size, m.dst(rank)
	var rows [][]byte
	for from := range m.n {
		if !m.reaches(from, rank) {
			continue
		}
		src := m.src(from)
		row := m.input(from, src.length)
		if m.verb.Reduces() {
			rows = append(rows, row)
			if from+1 < m.n && m.reaches(from+1, rank) {
				continue
			}
			row = m.typ.fold(m.op, rows)
		}
		repeat(dst[blocks.Offsets[from]*size:][:blocks.Counts[from]*size], row, src.Offsets[rank]*size)
	}
}

// repeat fills b with an endless repetition of row, less its first skip bytes.
func repeat(b, row []byte, skip int) {
	for len(b) > 0 {
		b, skip = b[copy(b, row[skip%len(row):]):], 0
	}
}

// counters returns what the case adds to a rank's Stats.
func (m model) counters(rank int) stats.Snapshot {
	var sent, received int64
	for peer := range m.n {
		if peer == rank {
			continue
		}
		if m.reaches(rank, peer) {
			if !m.splitsSrc() {
				sent = 0 // the one block counts once
			}
			sent += int64(m.length(rank, peer) * m.typ.size)
		}
		if m.reaches(peer, rank) {
			received += int64(m.length(peer, rank) * m.typ.size)
		}
	}
	return counted(m.verb, sent, received)
}

// counted returns the counters of one call.
func counted(verb call.Verb, sent, received int64) stats.Snapshot {
	s := stats.Snapshot{
		BytesSent: sent, BytesReceived: received,
		Ops: map[string]stats.Op{verb.String(): {Calls: 1, BytesSent: sent, BytesReceived: received}},
	}
	if verb == call.Barrier {
		s.Barriers = 1
	}
	return s
}
