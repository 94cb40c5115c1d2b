package optim

import (
	"context"
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
)

// A part says which elements of a matrix a rank holds. Two parts with the same Whole are
// equal or disjoint, so their first element tells them apart.
type part struct {
	Whole              string // the shape, and how it is dealt
	WholeLen           int
	FirstRow, FirstCol int
	Len                int
}

func (p part) String() string {
	if p.Len == p.WholeLen {
		return p.Whole
	}
	return fmt.Sprintf("%s (%d elements from row %d, column %d)", p.Whole, p.Len, p.FirstRow, p.FirstCol)
}

func describe[F float](m matrix.Matrix[F]) (part, error) {
	rows, cols := m.Local().Dims()
	p := part{Whole: fmt.Sprintf("a Dense of %d×%d", rows, cols), WholeLen: rows * cols, Len: rows * cols}
	switch m := m.(type) {
	case *matrix.Dense[F]:
	case *matrix.Dist[F]:
		if m.Grid() == nil {
			return p, errors.New("a Dist does not come from package matrix's constructors")
		}
		rows, cols = m.Dims()
		p.Whole = fmt.Sprintf("a Dist of %d×%d in %v on a %d×%d grid", rows, cols, m.Layout(), m.Grid().Height(), m.Grid().Width())
		p.WholeLen = rows * cols
		if p.Len > 0 {
			p.FirstRow, p.FirstCol = m.GlobalRow(0), m.GlobalCol(0)
		}
	default:
		return p, fmt.Errorf("a %T is neither a *matrix.Dense nor a *matrix.Dist", m)
	}
	return p, nil
}

// A holding is a rank's part of a parameter, as the other ranks see it.
type holding struct {
	Name        string
	Part        part
	WeightDecay float64
}

func holdingsOf[F float](params []*parameter[F]) []holding {
	held := make([]holding, len(params))
	for i, p := range params {
		mine, _ := describe(p.Value) // register has checked it
		held[i] = holding{p.Name, mine, p.WeightDecay}
	}
	return held
}

func (h holding) String() string {
	return fmt.Sprintf("%q as %v with WeightDecay %v", h.Name, h.Part, h.WeightDecay)
}

// copies says who holds the elements that this rank holds of a parameter. The ranks of a
// data-parallel group all do, so it counts groups.
type copies struct {
	groups int
	first  bool // this rank's group is the first of them
}

// countCopies is a collective on c that returns the copies of each holding. Only the leader
// of each data-parallel group, whose rank in c is given, speaks. All ranks get the same refusal.
func countCopies(ctx context.Context, c *engine.Comm, leader int, mine []holding) ([]copies, error) {
	var told []holding
	if c.Rank() == leader {
		told = mine
	}
	all, err := lbcomm.AllGather(ctx, c, told)
	if err != nil {
		return nil, err
	}

	type key struct {
		name string
		part part
	}
	type holder struct {
		holding
		rank    int
		covered int // elements, in the parts of all ranks
	}
	counts, firsts := map[key]copies{}, map[string]*holder{}
	var inOrder []*holder
	for rank, held := range all {
		for _, h := range held {
			first := firsts[h.Name]
			if first == nil {
				first = &holder{holding: h, rank: c.WorldRank(rank)}
				firsts[h.Name], inOrder = first, append(inOrder, first)
			}
			if h.Part.Whole != first.Part.Whole || h.WeightDecay != first.WeightDecay {
				return nil, refusal(c, engine.ErrMismatch, []int{min(first.rank, c.WorldRank(rank)), max(first.rank, c.WorldRank(rank))},
					"rank %d passed %v, rank %d passed %v", first.rank, first.holding, c.WorldRank(rank), h)
			}
			n := counts[key{h.Name, h.Part}]
			if n.groups == 0 {
				n.first = rank == leader
				first.covered += h.Part.Len
			}
			n.groups++
			counts[key{h.Name, h.Part}] = n
		}
	}
	for _, h := range inOrder {
		if h.covered != h.Part.WholeLen {
			return nil, refusal(c, engine.ErrInvalid, nil, "the ranks hold %d of the %d elements of %q; the communicator must join all ranks "+
				"that hold a part of the model, and each must list it", h.covered, h.Part.WholeLen, h.Name)
		}
	}
	found := make([]copies, len(mine))
	for i, h := range mine {
		found[i] = counts[key{h.Name, h.Part}]
	}
	return found, nil
}

// refusal is an error that all ranks of c find at once, and that leaves c sound.
func refusal(c *engine.Comm, sentinel error, ranks []int, format string, args ...any) error {
	return &engine.OpError{Op: op, Comm: c.Name(), Ranks: ranks, Err: fmt.Errorf("%w: %s", sentinel, fmt.Sprintf(format, args...))}
}
