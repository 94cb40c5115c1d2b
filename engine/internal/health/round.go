package health

import (
	"context"
	"sync"
	"time"

	"github.com/lbcomm/lbcomm/engine/internal/diagnosis"
)

// Survivor is a member that took part in a Round, with the value it brought.
type Survivor struct {
	Rank  int
	Value uint32
}

// Proposal is the part of a Question that concerns a Round.
type Proposal struct {
	Round int
	// Survivors, if set, is a list for the member to hold, from the coordinator
	// at position Ballot among the members. Otherwise the Question only polls.
	Survivors []Survivor `json:",omitzero"`
	Ballot    int
}

// Vote is the part of an Answer that concerns a Round.
type Vote struct {
	Joined  bool // with a list proposed: and the member now holds it
	Value   uint32
	Decided []Survivor `json:",omitzero"`
}

// A Round lets the living members of a communicator agree on who they are.
//
// The first member that has not departed coordinates. It waits for each other
// member to join or depart, has all of them hold the list, and only then
// decides. So if anyone has seen a decision, every living member holds that
// list, and a successor, which proposes the list it holds, decides the same.
type Round struct {
	number int
	value  uint32

	mu        sync.Mutex // guards all below
	ballot    int        // a list from an earlier coordinator is refused
	held      []Survivor
	decided   []Survivor
	withdrawn bool
}

// NewRound returns this rank's part in a communicator's round of that number.
func NewRound(number int, value uint32) *Round { return &Round{number: number, value: value} }

// Answer replies to another member's Proposal.
func (r *Round) Answer(p *Proposal) Answer {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.withdrawn {
		return Answer{Report: diagnosis.Report{Presence: diagnosis.Departed}}
	}
	if p.Survivors != nil {
		if p.Ballot < r.ballot {
			return Answer{}
		}
		r.ballot, r.held = p.Ballot, p.Survivors
	}
	return Answer{Vote: Vote{Joined: true, Value: r.value, Decided: r.decided}}
}

// Asker puts a Proposal to a member, and waits for the answer until ctx ends.
type Asker func(ctx context.Context, rank int, p Proposal) Answer

// Agree returns the survivors, in the members' order. If ctx ends first, it
// withdraws this rank and returns the members that it was waiting for.
func (r *Round) Agree(ctx context.Context, members []int, me int, ask Asker) (survivors []Survivor, awaited []int) {
	for position, coordinator := range members {
		if coordinator == me {
			survivors, awaited = r.coordinate(ctx, members, position, ask)
			break
		}
		answer, ok := poll(ctx, coordinator, Proposal{Round: r.number}, ask, func(v Vote) bool { return v.Decided != nil })
		if !ok {
			awaited = absent(ctx, members, r.number, ask)
		}
		if survivors = answer.Vote.Decided; !ok || survivors != nil {
			break
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.decided, r.withdrawn = survivors, survivors == nil
	return survivors, awaited
}

func (r *Round) coordinate(ctx context.Context, members []int, ballot int, ask Asker) (survivors []Survivor, awaited []int) {
	r.mu.Lock()
	r.ballot, survivors = ballot, r.held
	r.mu.Unlock()
	if survivors == nil {
		if survivors, awaited = canvass(ctx, members, Proposal{Round: r.number}, ask); awaited != nil {
			return nil, awaited
		}
	}
	if _, awaited = canvass(ctx, members, Proposal{Round: r.number, Survivors: survivors, Ballot: ballot}, ask); awaited != nil {
		return nil, awaited
	}
	return survivors, nil
}

// canvass waits for every member to take p or depart.
func canvass(ctx context.Context, members []int, p Proposal, ask Asker) (joined []Survivor, awaited []int) {
	answers, answered := make([]Answer, len(members)), make([]bool, len(members))
	var polls sync.WaitGroup
	for i, rank := range members {
		polls.Go(func() { answers[i], answered[i] = poll(ctx, rank, p, ask, func(v Vote) bool { return v.Joined }) })
	}
	polls.Wait()
	for i, rank := range members {
		if !answered[i] {
			awaited = append(awaited, rank)
		} else if answers[i].Vote.Joined {
			joined = append(joined, Survivor{rank, answers[i].Vote.Value})
		}
	}
	return joined, awaited
}

// absent finds, after ctx has ended, which members kept the coordinator waiting.
func absent(ctx context.Context, members []int, round int, ask Asker) []int {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWords)
	defer cancel()
	_, awaited := canvass(ctx, members, Proposal{Round: round}, ask)
	return awaited
}

// poll repeats p until the rank's vote suffices or it has departed. It reports
// false if ctx ends first.
func poll(ctx context.Context, rank int, p Proposal, ask Asker, suffices func(Vote) bool) (Answer, bool) {
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		answer := ask(ctx, rank, p)
		if answer.Presence == diagnosis.Departed || suffices(answer.Vote) {
			return answer, true
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return Answer{}, false
		}
	}
}
