package diagnosis

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lbcomm/lbcomm/internal/call"
)

// Wait is a call that a rank is blocked in, on any communicator.
type Wait struct {
	Verb call.Verb
	Peer int // the world rank that it waits for
}

// A Chain is what holds up a rank that is blocked in another call.
type Chain struct {
	Ranks []int // at fault in its place; nil if they are unknown
	Text  string
}

// maxChain bounds the connections that following one chain opens.
const maxChain = 64

const cycleAdvice = "use SendRecv, or post an IRecv before the Send"

// Follow sets the Chain of the reports whose ranks are blocked in other calls than
// the one that rank me asks about. ask gets a further rank's report.
func Follow(reports []Report, me int, ask func(rank int) Report) {
	known := make(map[int]Report)
	for _, r := range reports {
		known[r.Rank] = r
	}
	askOnce := func(rank int) Report {
		if _, asked := known[rank]; !asked {
			known[rank] = ask(rank)
		}
		return known[rank]
	}
	for i, r := range reports {
		if r.Blocked != nil && r.Presence == Present && !r.Entered && !r.Waiting {
			reports[i].Chain = follow(r, me, askOnce)
		}
	}
}

// follow walks from r to the rank that it waits for, and so on.
func follow(r Report, me int, ask func(rank int) Report) Chain {
	var ranks []int
	sendsFrom := 0 // ranks[sendsFrom:] are blocked in sends
	for ; r.Blocked != nil && len(ranks) < maxChain; r = ask(r.Blocked.Peer) {
		ranks = append(ranks, r.Rank)
		if r.Blocked.Verb != call.Send {
			if r.Waiting || r.Rank == me { // the chain has led back to the call in question
				return Chain{}
			}
			sendsFrom = len(ranks)
		}
		switch i := slices.Index(ranks, r.Blocked.Peer); {
		case i < 0:
		case i >= sendsFrom:
			return Chain{ranks[i:], fmt.Sprintf("the sends of ranks %s form a cycle, in which no rank receives; %s", cycle(ranks[i:]), cycleAdvice)}
		case slices.Contains(ranks, me):
			return Chain{}
		default:
			return Chain{ranks[i:], fmt.Sprintf("ranks %s wait for each other", cycle(ranks[i:]))}
		}
	}
	switch {
	case r.Presence == Silent:
		return Chain{[]int{r.Rank}, fmt.Sprintf("that waits for rank %d, which %s", r.Rank, r.WhySilent())}
	case r.Blocked != nil && sendsFrom == 0:
		return Chain{nil, fmt.Sprintf("the sends of ranks %s → … each wait for the next rank; in a ring, %s", arrows(ranks[:3]), cycleAdvice)}
	case r.Idle && !r.Entered && (r.Presence == Present || r.Closed):
		return Chain{[]int{r.Rank}, fmt.Sprintf("that waits for rank %d, which is alive but in no call", r.Rank)}
	default:
		return Chain{}
	}
}

// cycle starts at the lowest rank, so that all ranks say the same.
func cycle(ranks []int) string {
	lowest := slices.Index(ranks, slices.Min(ranks))
	return arrows(slices.Concat(ranks[lowest:], ranks[:lowest+1]))
}

func arrows(ranks []int) string {
	words := make([]string, len(ranks))
	for i, rank := range ranks {
		words[i] = strconv.Itoa(rank)
	}
	return strings.Join(words, " → ")
}
