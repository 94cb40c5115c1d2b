package kfac

import (
	"cmp"
	"context"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
)

// A report is what the ranks of one side have found in a compute step's batch.
type report struct {
	flaw      flaw
	positions []int // of each layer; 0 if no rank has samples
	held      []int // the number of records on each rank of the side
}

func (p *Preconditioner[T]) emptyReport(ranks int) report {
	return report{positions: make([]int, len(p.model)), held: make([]int, ranks)}
}

// survey gives all peers the same flaw and positions. gradients is the flaw in this rank's.
func (p *Preconditioner[T]) survey(ctx context.Context, plan plan, gradients flaw) (report, error) {
	if p.schedule.cfg.DampingAt != nil {
		if err := p.peers.Agree(ctx, op, engine.Proposal{Args: []string{plan.String()}}); err != nil {
			return report{}, err
		}
	}
	positions := engine.Proposal{Args: []string{fmt.Sprint("Positions ", p.records.positions)}, Group: min(p.records.count, 1)}
	if p.records.count == 0 {
		positions.Args = nil
	}
	if err := p.peers.Agree(ctx, op, positions); err != nil {
		return report{}, err
	}

	mine := append([]int{int(cmp.Or(p.records.flaw, gradients)), p.records.count}, p.records.positions...)
	all := make([]int, len(mine)*p.peers.Size())
	if err := engine.AllGather(ctx, p.peers, all, mine); err != nil {
		return report{}, err
	}
	r, first := p.emptyReport(p.side.Size()), p.peers.Rank()-p.side.Rank()
	for rank := range p.peers.Size() {
		theirs := all[rank*len(mine):][:len(mine)]
		r.flaw = cmp.Or(r.flaw, flaw(theirs[0]))
		if theirs[1] > 0 {
			copy(r.positions, theirs[2:])
		}
		if rank >= first && rank < first+len(r.held) {
			r.held[rank-first] = theirs[1]
		}
	}
	return r, nil
}

func (p plan) String() string { return fmt.Sprintf("step %d with the dampings %v", p.step, p.damping) }

// announce tells the secondary grid of a compute step, and of its batch. It does not wait.
func (p *Preconditioner[T]) announce(ctx context.Context, plan plan, r report) {
	message := []float64{float64(plan.step), plan.damping[inputFactor], plan.damping[errorFactor], float64(r.flaw)}
	for _, numbers := range [][]int{r.positions, r.held} {
		for _, n := range numbers {
			message = append(message, float64(n))
		}
	}
	p.transfers.announce(ctx, message)
}

// listen answers announce, and returns the plan that the primary grid has. If that has stopped
// instead, the error is ErrStopped.
func (p *Preconditioner[T]) listen(ctx context.Context) (plan, report, error) {
	const head = 4
	r := p.emptyReport(len(p.transfers.primary))
	message := make([]float64, head+len(r.positions)+len(r.held))
	if err := p.transfers.listen(ctx, message); err != nil {
		return plan{}, r, err
	}
	theirs := plan{step: int(message[0]), damping: [2]float64{message[1], message[2]}}
	r.flaw, message = flaw(message[3]), message[head:]
	for _, numbers := range [][]int{r.positions, r.held} {
		for i := range numbers {
			numbers[i], message = int(message[0]), message[1:]
		}
	}
	return theirs, r, nil
}

// follow waits for the primary grid to begin a compute step, which must be this rank's too.
func (p *Preconditioner[T]) follow(ctx context.Context) (plan, report, error) {
	theirs, r, err := p.listen(ctx)
	if err != nil {
		return plan{}, r, err
	}
	mine, err := p.schedule.plan()
	if err == nil && (mine.step != theirs.step || mine.damping != theirs.damping) {
		err = &engine.OpError{Op: op, Err: fmt.Errorf("%w: the primary grid is at %v, and the secondary at %v", engine.ErrMismatch, theirs, mine)}
	}
	return mine, r, err
}
