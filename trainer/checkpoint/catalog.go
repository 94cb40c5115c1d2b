package checkpoint

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// A record is a tensor and its place in a checkpoint.
type record struct {
	description
	File   string
	Offset int64 // of its first byte in the file
	Sum    checksum
	Summed bool // false in the files of other programs
}

// A tensor is a name that any rank has passed.
type tensor struct {
	record
	holders *group // the ranks that have passed it, even with no elements
	mine    *entry // nil on other ranks
}

// held reports whether this rank holds any of t's elements.
func (t *tensor) held() bool { return t.mine != nil && !t.mine.region.empty() }

// A group is some ranks. Tensors with the same holders share one.
type group struct{ ranks []int }

// catalog returns the tensors of all ranks, in the same order on each. describe returns what
// the holders of an entry must agree on.
//
// Most ranks pass the same list as others, so each distinct list travels once, and a rank
// holds one of them at a time.
func (c *collective) catalog(entries []*entry, describe func(*entry) description) ([]*tensor, error) {
	own := make([]description, len(entries))
	for i, e := range entries {
		own[i] = describe(e)
	}
	classes, err := c.groupByList(own)
	if err != nil {
		return nil, err
	}
	var tensors []*tensor
	byName := make(map[string]*tensor, len(entries))
	for _, class := range classes {
		list := own
		if len(classes) > 1 {
			if err := lbcomm.Broadcast(c.ctx, c.comm, &list, class.ranks[0]); err != nil {
				return nil, err
			}
		}
		joined := map[*group]*group{nil: class} // what each group becomes with this class
		for _, d := range list {
			t := byName[d.Name]
			if t == nil {
				t = &tensor{record: record{description: d}}
				tensors, byName[d.Name] = append(tensors, t), t
			}
			if !t.equals(d) {
				return nil, c.blame(d.Name, own)
			}
			if joined[t.holders] == nil {
				joined[t.holders] = &group{slices.Concat(t.holders.ranks, class.ranks)}
			}
			t.holders = joined[t.holders]
		}
	}
	for _, e := range entries {
		byName[e.Name].mine = e
	}
	return tensors, nil
}

// groupByList groups the ranks that have the same list.
func (c *collective) groupByList(own []description) ([]*group, error) {
	hash := sha256.New()
	for _, d := range own {
		fmt.Fprintf(hash, "%q%d%v%q", d.Name, d.Type, d.Shape, d.Schema)
	}
	digests, err := lbcomm.AllGather(c.ctx, c.comm, [sha256.Size]byte(hash.Sum(nil)))
	if err != nil {
		return nil, err
	}
	var classes []*group
	byDigest := map[[sha256.Size]byte]*group{}
	for rank, digest := range digests {
		class := byDigest[digest]
		if class == nil {
			class = new(group)
			classes, byDigest[digest] = append(classes, class), class
		}
		class.ranks = append(class.ranks, rank)
	}
	return classes, nil
}

// blame returns the error for a name whose holders describe it differently.
func (c *collective) blame(name string, own []description) error {
	var p engine.Proposal
	if i := slices.IndexFunc(own, func(d description) bool { return d.Name == name }); i >= 0 {
		p.Group, p.Args = 1, []string{fmt.Sprintf("%q as %s in %d bytes", name, own[i].content(), own[i].bytes())}
	}
	return c.comm.Agree(c.ctx, c.op, p)
}
