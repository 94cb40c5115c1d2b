package schedule

import (
	"fmt"
	"slices"
	"sort"
)

// term names how a value was computed. Equal terms mean equal bits.
type term int32

// formula is a term spelled out: a rank's input, two terms combined, or what
// the output held before the call.
type formula struct {
	kind         formulaKind
	rank         int32
	lower, upper term
}

type formulaKind uint8

const (
	staleKind formulaKind = iota
	inputKind
	partialKind
	finishedKind
)

type terms struct {
	formulas []formula
	known    map[formula]term
}

func (ts *terms) of(f formula) term {
	t, ok := ts.known[f]
	if !ok {
		t = term(len(ts.formulas))
		ts.formulas, ts.known[f] = append(ts.formulas, f), t
	}
	return t
}

func (ts *terms) input(rank int) term { return ts.of(formula{kind: inputKind, rank: int32(rank)}) }

// ranksIn appends the inputs of t from left to right.
func (ts *terms) ranksIn(ranks []int, t term) []int {
	f := ts.formulas[t]
	if f.kind == partialKind || f.kind == finishedKind {
		return ts.ranksIn(ts.ranksIn(ranks, f.lower), f.upper)
	}
	return append(ranks, int(f.rank))
}

// stretch is count elements, computed by one term from the ranks' input elements index, index+1, ….
type stretch struct {
	term         term
	index, count int
}

// extent is a stretch in memory.
type extent struct {
	stretch
	at, size int // in bytes; size is an element's
}

func (e extent) end() int { return e.at + e.count*e.size }

// within returns the whole elements of e that lie in bytes lo…hi−1.
func (e extent) within(lo, hi int) extent {
	skip, keep := ceilDiv(max(0, lo-e.at), e.size), min(e.count, (hi-e.at)/e.size)
	return extent{stretch{e.term, e.index + skip, keep - skip}, e.at + skip*e.size, e.size}
}

// memory is sparse, so that a buffer of any length costs little. Its extents are sorted.
type memory struct{ extents []extent }

func (m *memory) find(at int) int {
	return sort.Search(len(m.extents), func(i int) bool { return m.extents[i].end() > at })
}

func (m *memory) read(at, count, size int) ([]stretch, error) {
	var values []stretch
	for i, end := m.find(at), at+count*size; at < end; i++ {
		if i == len(m.extents) || m.extents[i].size != size || m.extents[i].within(at, end).at != at {
			return nil, fmt.Errorf("byte %d starts no element of %d bytes that was written", at, size)
		}
		e := m.extents[i].within(at, end)
		values, at = append(values, e.stretch), e.end()
	}
	return values, nil
}

func (m *memory) write(at int, values []stretch, size int) {
	end := at
	for _, v := range values {
		end += v.count * size
	}
	// The neighbours are rewritten too, so that stretches that continue each other merge.
	lo, hi := max(0, m.find(at)-1), min(len(m.extents), m.find(end)+1)
	fresh := make([]extent, 0, 8)
	add := func(e extent) {
		if e.count <= 0 {
			return
		}
		if n := len(fresh) - 1; n >= 0 {
			if last := &fresh[n]; last.end() == e.at && last.term == e.term && last.size == e.size && last.index+last.count == e.index {
				last.count += e.count
				return
			}
		}
		fresh = append(fresh, e)
	}
	for _, e := range m.extents[lo:min(hi, lo+2)] {
		add(e.within(e.at, at))
	}
	for _, v := range values {
		add(extent{v, at, size})
		at += v.count * size
	}
	for _, e := range m.extents[max(lo, hi-1):hi] {
		add(e.within(end, e.end()))
	}
	m.extents = slices.Replace(m.extents, lo, hi, fresh...)
}
