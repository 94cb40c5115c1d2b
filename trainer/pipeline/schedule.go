package pipeline

import "fmt"

// Schedule is the order of a stage's passes. Both schedules take the micro-batches in
// ascending order in either direction, so they give the same results.
type Schedule int

const (
	// OneForwardOneBackward (1F1B) starts the backward passes as soon as it can. A stage
	// holds the activations of one micro-batch for itself and one for each later stage.
	OneForwardOneBackward Schedule = iota
	// GPipe runs all forward passes first, and so holds the activations of all micro-batches.
	GPipe
)

func (s Schedule) String() string {
	switch s {
	case OneForwardOneBackward:
		return "1F1B"
	case GPipe:
		return "GPipe"
	default:
		return fmt.Sprintf("Schedule(%d)", int(s))
	}
}

// slots returns how many micro-batches a stage has in flight at most.
func (s Schedule) slots(stage, stages, microBatches int) int {
	if s == GPipe {
		return microBatches
	}
	return min(stages-stage, microBatches)
}

type direction int

const (
	forward direction = iota
	backward
)

func (d direction) String() string { return [...]string{"forward", "backward"}[d] }

// An action is one pass over one micro-batch.
type action struct {
	direction direction
	index     int
}

func (a action) String() string {
	return fmt.Sprintf("the %v pass of micro-batch %d", a.direction, a.index)
}

// trainingOrder goes forward whenever a slot is free, and otherwise backward. The
// schedules differ only in their number of slots.
func trainingOrder(microBatches, slots int) []action {
	actions := make([]action, 0, 2*microBatches)
	for started, finished := 0, 0; finished < microBatches; {
		if started < microBatches && started-finished < slots {
			actions = append(actions, action{forward, started})
			started++
		} else {
			actions = append(actions, action{backward, finished})
			finished++
		}
	}
	return actions
}

func forwardOrder(microBatches int) []action {
	actions := make([]action, microBatches)
	for i := range actions {
		actions[i] = action{forward, i}
	}
	return actions
}
