package comm

import (
	"context"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/vote"
)

// Proposal is engine.Proposal.
type Proposal struct {
	Args    []string
	Invalid error
	Group   int
}

// Agree is engine.Comm.Agree.
func (c *Comm) Agree(ctx context.Context, op string, mine Proposal) error {
	refusal, err := c.agree(ctx, op, mine)
	if refusal == nil {
		return err
	}
	return refusalError(op, c.Name(), refusal)
}

// AgreeOnSplit is Agree for a split of a Manager or a grid, whose every refusal is
// ErrInvalid. invalid must follow from args alone, so it blames no rank. The error names
// no communicator, so that all trainers refuse one setting in the same words.
func (c *Comm) AgreeOnSplit(ctx context.Context, op string, invalid error, args ...string) error {
	refusal, err := c.agree(ctx, op, Proposal{Args: args})
	switch {
	case refusal != nil:
		return refusalError(op, "", fault.New(fault.Invalid, refusal.Ranks, "%s; all must pass the same", refusal.Text))
	case err == nil && invalid != nil:
		return refusalError(op, "", fault.New(fault.Invalid, nil, "%v", invalid))
	}
	return err
}

func refusalError(op, comm string, f *fault.Fault) error {
	sentinel := fault.ErrInvalid
	if f.Kind == fault.Mismatch {
		sentinel = fault.ErrMismatch
	}
	return &fault.OpError{Op: op, Comm: comm, Ranks: f.Ranks, Err: fmt.Errorf("%w: %s", sentinel, f.Text)}
}

// A digest stands for a Proposal in the allgather. Digests travel as data, because a
// difference in the call's signature would fail the communicator.
type digest struct {
	hash    uint64 // of the text; invalidHash if the Proposal is invalid
	group   int64
	textLen int64
}

const (
	invalidHash  = 0
	argSeparator = "\x00"
)

// encode returns p's digest, and its text for the error message.
func (p Proposal) encode() (digest, string) {
	if p.Invalid != nil {
		text := p.Invalid.Error()
		return digest{invalidHash, int64(p.Group), int64(len(text))}, text
	}
	hash := fnv.New64a()
	for _, arg := range p.Args {
		fmt.Fprint(hash, len(arg), ":", arg)
	}
	text := strings.Join(p.Args, argSeparator)
	return digest{max(hash.Sum64(), invalidHash+1), int64(p.Group), int64(len(text))}, text
}

// agree returns the same refusal on all ranks, or nil. err is a failure of c.
func (c *Comm) agree(ctx context.Context, op string, mine Proposal) (refusal *fault.Fault, err error) {
	own, text := mine.encode()
	spec := call.Spec{Verb: call.AllGather, Name: op, Uncounted: true}
	err = c.Exclusive(ctx, spec, func(ctx context.Context, nested call.Runner) (err error) {
		a := agreement{comm: c, nested: nested, digests: make([]digest, c.Size()), text: text}
		spec.Type, spec.Dst, spec.Src = elem.Uint64, elem.Bytes(a.digests), elem.Bytes([]digest{own})
		if _, err := nested.Run(ctx, spec); err != nil {
			return err
		}
		decision, err := a.decide(ctx)
		if err != nil || decision == nil {
			return err
		}
		// A rank may exit on the refusal, so none returns before all have it. Then it outranks any failure.
		refusal = decision
		_, err = nested.Run(ctx, call.Spec{Verb: call.Barrier})
		return err
	})
	if refusal != nil {
		return refusal, nil
	}
	return nil, err
}

// An agreement is an Agree after its allgather. Only a refusal sends more: the texts
// of the one or two ranks that its message quotes.
type agreement struct {
	comm    *Comm
	nested  call.Runner
	digests []digest
	text    string // this rank's
}

func (a agreement) decide(ctx context.Context) (*fault.Fault, error) {
	world := a.comm.WorldRank
	var blamed []int
	first := -1
	for rank, d := range slices.Backward(a.digests) {
		if d.hash == invalidHash {
			blamed, first = append(blamed, world(rank)), rank
		}
	}
	if first >= 0 {
		cause, err := a.textOf(ctx, first)
		return fault.New(fault.Invalid, blamed, "on rank %d, %s", world(first), cause), err
	}

	blamed, odd, usual := a.dissent()
	if blamed == nil {
		return nil, nil
	}
	oddArgs, err := a.textOf(ctx, odd)
	if err != nil {
		return nil, err
	}
	usualArgs, err := a.textOf(ctx, usual)
	oddArg, usualArg := firstDifference(oddArgs, usualArgs)
	return fault.New(fault.Mismatch, blamed, "rank %d passed %s, rank %d passed %s", world(odd), oddArg, world(usual), usualArg), err
}

// dissent holds a vote in each group. It returns the world ranks at fault, and two ranks
// of the communicator that disagree.
func (a agreement) dissent() (blamed []int, odd, usual int) {
	groups := map[int64][]int{}
	for rank, d := range a.digests {
		groups[d.group] = append(groups[d.group], rank)
	}
	for rank, own := range a.digests {
		members := groups[own.group]
		if rank != members[0] {
			continue
		}
		hashes := make([]uint64, len(members))
		for i, member := range members {
			hashes[i] = a.digests[member].hash
		}
		if d := vote.Count(hashes, func(i int) int { return a.comm.WorldRank(members[i]) }); d != nil {
			if blamed == nil {
				odd, usual = members[d.Odd], members[d.Usual]
			}
			blamed = append(blamed, d.Blamed...)
		}
	}
	return blamed, odd, usual
}

// textOf broadcasts a rank's text.
func (a agreement) textOf(ctx context.Context, rank int) (string, error) {
	text := make([]byte, a.digests[rank].textLen)
	if rank == a.comm.Rank() {
		copy(text, a.text)
	}
	_, err := a.nested.Run(ctx, call.Spec{Verb: call.Broadcast, Type: elem.Uint8, Root: rank, Dst: text})
	return string(text), err
}

// firstDifference returns the first arguments in which two texts differ.
func firstDifference(textA, textB string) (string, string) {
	a, b := strings.Split(textA, argSeparator), strings.Split(textB, argSeparator)
	i := 0
	for i < min(len(a), len(b)) && a[i] == b[i] {
		i++
	}
	// The message must have room for both, so a long argument is quoted from shortly before the difference.
	const lead, longest = 100, 1000
	same := 0
	for i < min(len(a), len(b)) && same < min(len(a[i]), len(b[i])) && a[i][same] == b[i][same] {
		same++
	}
	quote := func(args []string) string {
		switch {
		case i == len(args) || args[i] == "":
			return "nothing"
		case same > longest-lead:
			return fmt.Sprintf("…%.*s", longest, strings.ToValidUTF8(args[i][same-lead:], ""))
		default:
			return fmt.Sprintf("%.*s", longest, args[i])
		}
	}
	return quote(a), quote(b)
}
