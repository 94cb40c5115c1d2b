package conformance

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
)

// Case is one collective, described alike on all ranks. Any rank can work out
// from it what any other passes.
type Case struct {
	verb call.Verb
	typ  *numberType
	op   engine.Op
	root int

	count int // of the vector, or of a block
	// counts are the blocks of a V form, by rank; in AllToAllV by sender, then receiver.
	counts []int

	placement placement
	spacing   spacing
	style     style
	// sparing makes ranks pass nil for whatever is empty or only the root's.
	sparing bool
	seed    uint64 // of the data, the offsets and each rank's own choices
}

// placement is where dst lies in relation to src.
type placement uint8

const (
	apart placement = iota
	inPlace
	overlapping
	placedByRank // each rank picks one of the above
)

// spacing is how the blocks of a V form lie in their buffer.
type spacing uint8

const (
	packed      spacing = iota // nil Offsets
	shuffled                   // in any order, with gaps
	sharedSends                // likewise, but all that are sent start at one offset
)

// style is whether a call blocks.
type style uint8

const (
	blocking style = iota
	nonBlocking
	styledByRank
)

func (k Case) String() string {
	text := fmt.Sprintf("%v of %d %v", k.verb, k.count, k.typ)
	if k.uneven() {
		text = fmt.Sprintf("%v of %v %v, %s", k.verb, k.counts, k.typ, [...]string{"packed", "shuffled", "shared sends"}[k.spacing])
	}
	if k.verb.Reduces() {
		text += ", " + k.op.String()
	}
	if k.verb.Rooted() {
		text += fmt.Sprint(", root ", k.root)
	}
	return fmt.Sprintf("%s, %s, %s, sparing %t, seed %d", text,
		[...]string{"apart", "in place", "overlapping", "placed by rank"}[k.placement],
		[...]string{"blocking", "non-blocking", "styled by rank"}[k.style], k.sparing, k.seed)
}

// GoString is what rapid prints.
func (k Case) GoString() string { return k.String() }

func (k Case) uneven() bool { return k.verb >= call.GatherV }

// Chooser returns a number in [0, n). Smaller numbers make simpler cases, so
// that a property test can shrink a failure.
type Chooser func(n int) int

func oneOf[T any](choose Chooser, options ...T) T { return options[choose(len(options))] }

// Draw makes a case for so many ranks, in which no buffer holds much more than
// maxBytes.
func Draw(choose Chooser, ranks, maxBytes int) Case {
	k := drawVerb(choose, call.Verb(choose(int(call.Send))), ranks)
	if k.verb == call.Barrier || k.verb > call.ExScan {
		maxBytes /= ranks
	}
	return k.sized(ranks, func() int { return drawCount(choose, ranks, k.typ.size, maxBytes) })
}

// drawVerb draws all but a case's lengths.
func drawVerb(choose Chooser, verb call.Verb, ranks int) Case {
	typ := oneOf(choose, numberTypes...)
	return Case{
		verb: verb, typ: typ, op: oneOf(choose, typ.operators()...), root: choose(ranks),
		placement: placement(choose(int(placedByRank) + 1)),
		spacing:   spacing(choose(int(sharedSends) + 1)),
		style:     style(choose(int(styledByRank) + 1)),
		sparing:   choose(2) == 1,
		seed:      uint64(choose(1 << 20)),
	}
}

// sized returns k with each of its lengths from count.
func (k Case) sized(ranks int, count func() int) Case {
	if !k.uneven() {
		k.count = count()
		return k
	}
	k.counts = make([]int, ranks)
	if k.verb == call.AllToAllV {
		k.counts = make([]int, ranks*ranks)
	}
	for i := range k.counts {
		k.counts[i] = count()
	}
	return k
}

func awkwardCounts(ranks int) []int { return []int{0, 1, ranks - 1, 73} }

// drawCount favours the counts at which an implementation changes its ways:
// powers of two of bytes, alone or times the ranks, give or take an element.
func drawCount(choose Chooser, ranks, elementSize, maxBytes int) int {
	switch choose(4) {
	case 0:
		return oneOf(choose, awkwardCounts(ranks)...)
	case 1:
		return choose(maxBytes>>choose(12)/elementSize + 1)
	}
	edges := []int{32}
	for bytes := 64; bytes <= maxBytes; bytes *= 2 {
		edges = append(edges, bytes)
		if bytes*ranks <= maxBytes {
			edges = append(edges, bytes*ranks)
		}
	}
	slices.Sort(edges)
	return oneOf(choose, edges...)/elementSize + choose(3) - 1
}

// The streams of random numbers that a case has for each rank.
const (
	dataStream = iota
	sendStream
	recvStream
	choiceStream
	numStreams
)

func (k Case) random(rank, stream int) *rand.Rand {
	return rand.New(rand.NewPCG(k.seed, uint64(rank*numStreams+stream)))
}
