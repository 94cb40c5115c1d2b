package progress

import (
	"context"
	"math"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// A Key is all that the validation of a plain call depends on. Training repeats
// a few calls, and checking a small one costs as much as making it, so a group
// keeps its latest ones ready.
type Key struct {
	Valid bool

	kind       uint64 // verb, type, operator and flags
	root, tag  int
	dst, src   int
	distance   int // between buffers that overlap
	rows, cols int
}

// Set makes k the key of s, and reports whether s has one.
func (k *Key) Set(s *call.Spec) bool {
	if s.Verb.Collective() && s.Verb >= call.GatherV || s.Device || s.Library || s.Uncounted || s.Name != "" || s.Detail != "" {
		return false
	}
	k.Valid, k.kind = true, uint64(s.Verb)|uint64(s.Type)<<8|uint64(s.Op)<<16
	if s.Shape.Matrix {
		k.kind, k.rows, k.cols = k.kind|1<<24, s.Shape.Rows, s.Shape.Cols
	}
	k.root, k.tag, k.dst, k.src, k.distance = s.Root, s.Tag, len(s.Dst), len(s.Src), math.MinInt
	if distance, overlap := elem.Distance(s.Dst, s.Src); overlap {
		k.distance = distance
	}
	return true
}

func (k *Key) equal(other *Key) bool {
	return k.kind == other.kind && k.dst == other.dst && k.src == other.src && k.root == other.root &&
		k.tag == other.tag && k.distance == other.distance && k.rows == other.rows && k.cols == other.cols
}

// recentCalls are the ops that a group keeps for Repeat.
type recentCalls struct {
	ops    [8]*op
	oldest int
}

// opFor returns an op for a blocking call, which the group keeps if key is valid.
func (g *Group) opFor(key *Key) *op {
	if !key.Valid {
		return g.e.newOp()
	}
	r := &g.recent
	slot := &r.ops[r.oldest]
	r.oldest = (r.oldest + 1) % len(r.ops)
	if *slot == nil {
		*slot = g.e.newOp()
	} else if (*slot).group != nil { // another goroutine is in that call
		return g.e.newOp()
	}
	(*slot).key = *key
	return *slot
}

// Repeat is Run for a call whose key the group has kept, and does nothing otherwise.
func (g *Group) Repeat(ctx context.Context, key *Key, dst, src []byte) (repeated bool, _ call.Status, _ error) {
	e := g.e
	e.mu.Lock()
	for _, o := range &g.recent.ops {
		if o != nil && o.key.equal(key) && o.group == nil {
			o.Dst, o.Src = dst, src
			status, err := g.runLoaded(ctx, o)
			return true, status, err
		}
	}
	e.mu.Unlock()
	return false, call.Status{}, nil
}
