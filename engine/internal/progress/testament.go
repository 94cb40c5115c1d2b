package progress

import (
	"slices"

	"github.com/lbcomm/lbcomm/engine/internal/diagnosis"
	"github.com/lbcomm/lbcomm/engine/internal/health"
)

// A testament is the last calls of a rank that has closed. A call with a root can
// succeed there before another rank finds that they disagree, and the verdict
// then needs the word of a rank that can no longer be asked.
type testament struct {
	last  uint64
	calls []diagnosis.Signature // newest first
}

func (t testament) recall(seq uint64) *diagnosis.Call {
	if age := t.last - seq; age < uint64(len(t.calls)) {
		return &diagnosis.Call{Signature: t.calls[age]}
	}
	return nil
}

// bequeath tells the peers of a group that closes about its calls since the last
// one that all ranks are known to have agreed on.
func (g *Group) bequeath() {
	q := &health.Question{Comm: g.id, Seq: g.started - uint64(g.calls.len())}
	for seq := q.Seq; ; seq-- {
		c := g.recall(seq)
		if c == nil || !c.Verb.Rooted() {
			break
		}
		q.Testament = append(q.Testament, c.Signature)
	}
	if q.Testament == nil {
		return
	}
	for _, rank := range g.heirs() {
		g.e.monitor.Tell(rank, q)
	}
}

// heirs returns the world ranks that are likely to miss this one when it closes.
func (g *Group) heirs() []int {
	heirs := g.witnesses(nil)
	if heirs == nil {
		for l := range g.streams {
			if l.state != unused {
				heirs = append(heirs, l.peer)
			}
		}
	}
	return heirs
}

func (g *Group) inherit(from int, t testament) {
	if g.testaments == nil {
		g.testaments = make(map[int]testament)
	}
	g.testaments[from] = t
}

// dissenter returns the stream to a rank that has closed after making another call than o.
func (g *Group) dissenter(o *op) *stream {
	for rank, t := range g.testaments {
		if c := t.recall(o.seq); c != nil && c.Signature != o.Signature {
			return g.streamTo(slices.Index(g.Members, rank))
		}
	}
	return nil
}
