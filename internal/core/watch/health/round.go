package health

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lbcomm/lbcomm/internal/core/watch/diagnosis"
)

// Survivor is a member that took part in a Round, with the value it brought.
type Survivor struct {
	Rank  int
	Value uint64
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
	Away    bool // it has joined, but stopped waiting
	Value   uint64
	Decided []Survivor `json:",omitzero"`
}

// A Round lets the living members of a communicator agree on who they are.
//
// The first member that has not departed coordinates. It waits for each other
// member to join or depart, has all of them hold the list, and only then
// decides. So if anyone has seen a decision, every living member holds that
// list, and a successor, which proposes the list it holds, decides the same.
//
// A member that stops waiting is still a member: were it left out, it could go on
// to agree with others that were left out, and the job would split in two.
type Round struct {
	number int
	value  uint64

	mu      sync.Mutex // guards all below
	ballot  int        // a list from an earlier coordinator is refused
	held    []Survivor
	decided []Survivor
	away    bool
}

// NewRound returns this rank's part in a communicator's round of that number.
func NewRound(number int, value uint64) *Round { return &Round{number: number, value: value} }

// Answer replies to another member's Proposal.
func (r *Round) Answer(p *Proposal) Answer {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p.Survivors != nil {
		if p.Ballot < r.ballot {
			return Answer{}
		}
		r.ballot, r.held = p.Ballot, p.Survivors
	}
	return Answer{Vote: Vote{Joined: true, Away: r.away, Value: r.value, Decided: r.decided}}
}

// Asker puts a Proposal to a member, and waits for the answer until ctx ends.
type Asker func(ctx context.Context, rank int, p Proposal) Answer

// Agree returns the survivors, in the members' order, or nil if ctx ends first.
// It may then be called again.
func (r *Round) Agree(ctx context.Context, members []int, me int, ask Asker) (survivors []Survivor) {
	r.record(nil, false)
	for position, coordinator := range members {
		if coordinator == me {
			survivors = r.coordinate(ctx, members, position, ask)
			break
		}
		answer, ok := poll(ctx, coordinator, Proposal{Round: r.number}, ask, func(v Vote) bool { return v.Decided != nil })
		survivors = answer.Vote.Decided
		if !ok || survivors != nil {
			break
		}
	}
	r.record(survivors, survivors == nil)
	return survivors
}

func (r *Round) record(decided []Survivor, away bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.decided, r.away = decided, away
}

func (r *Round) coordinate(ctx context.Context, members []int, ballot int, ask Asker) []Survivor {
	r.mu.Lock()
	survivors := r.held
	r.ballot = ballot
	r.mu.Unlock()
	if survivors == nil {
		answers, ok := pollAll(ctx, members, Proposal{Round: r.number}, ask, func(v Vote) bool { return v.Joined && !v.Away })
		if !ok {
			return nil
		}
		for i, answer := range answers {
			if answer.Vote.Joined {
				survivors = append(survivors, Survivor{members[i], answer.Vote.Value})
			}
		}
	}
	list := Proposal{Round: r.number, Survivors: survivors, Ballot: ballot}
	if _, ok := pollAll(ctx, members, list, ask, func(v Vote) bool { return v.Joined }); !ok {
		return nil
	}
	return survivors
}

// Suspects asks each other member once, and returns those that keep the round from ending.
func (r *Round) Suspects(ctx context.Context, members []int, me int, ask Asker) []diagnosis.Suspect {
	answers, _ := pollAll(ctx, members, Proposal{Round: r.number}, ask, func(Vote) bool { return true })
	var absent, away []diagnosis.Suspect
	for i, answer := range answers {
		switch rank := members[i]; {
		case rank == me || answer.Presence == diagnosis.Departed:
		case answer.Presence == diagnosis.Silent:
			absent = append(absent, diagnosis.Suspect{Rank: rank, Why: answer.WhySilent()})
		case !answer.Vote.Joined:
			absent = append(absent, diagnosis.Suspect{Rank: rank, Why: diagnosis.Elsewhere("called shrink", answer.Doing)})
		case answer.Vote.Away:
			away = append(away, diagnosis.Suspect{Rank: rank, Why: "has stopped waiting"})
		}
	}
	if absent == nil { // otherwise they are why the others stopped
		return away
	}
	return absent
}

// pollAll polls every member at once.
func pollAll(ctx context.Context, members []int, p Proposal, ask Asker, suffices func(Vote) bool) ([]Answer, bool) {
	answers, answered := make([]Answer, len(members)), make([]bool, len(members))
	var polls sync.WaitGroup
	for i, rank := range members {
		polls.Go(func() { answers[i], answered[i] = poll(ctx, rank, p, ask, suffices) })
	}
	polls.Wait()
	return answers, !slices.Contains(answered, false)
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
