package progress

import (
	"context"
	"math"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// A key is all that the validation of a plain call depends on. Training repeats
// a few calls, and checking a small one costs as much as making it, so a group
// keeps its latest ones ready. The zero key is that of no call.
type key struct {
	kind      uint32
	dst, src  int
	root, tag int
	distance  int
	shape     call.Shape

	usedDst, usedSrc int // 0 for a buffer that only the root needs
}

// isPlain reports whether a key says all there is to s.
func isPlain(s *call.Spec) bool {
	return (s.Verb < call.GatherV || !s.Verb.Collective()) && !s.Device && !s.Library && !s.Uncounted && s.Name == "" && s.Detail == ""
}

func kindOf(verb call.Verb, t elem.Type, op elem.Op) uint32 {
	return uint32(verb) | uint32(t)<<8 | uint32(op)<<16 | 1<<24
}

// distanceOf returns how far apart the buffers are, if they overlap.
func distanceOf(s *call.Spec) int {
	if distance, overlap := elem.Distance(s.Dst, s.Src); overlap {
		return distance
	}
	return math.MinInt
}

// tagClass is the same for all the tags that any message may have.
func tagClass(tag int) int {
	if tag >= 0 && tag <= MaxTag {
		return 0
	}
	return tag
}

// recentCalls are the ops that a group keeps for Repeat.
type recentCalls struct {
	ops    [8]*op
	oldest int
}

// opFor returns an op for a blocking call, which the group keeps if it can repeat it.
func (g *Group) opFor(s *call.Spec, c *Call) *op {
	if !isPlain(s) || len(c.Src) > 0 && &c.Src[0] != &s.Src[0] { // the latter needs a copy of src each time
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
	(*slot).key = key{kindOf(s.Verb, s.Type, s.Op), len(s.Dst), len(s.Src), s.Root, tagClass(s.Tag), distanceOf(s), s.Shape, len(c.Dst), len(c.Src)}
	return *slot
}

// Repeat is Run for a call like one that the group has kept, and does nothing otherwise.
func (g *Group) Repeat(ctx context.Context, s *call.Spec, status *call.Status) (repeated bool, _ error) {
	if !isPlain(s) {
		return false, nil
	}
	g.e.mu.Lock()
	kind := kindOf(s.Verb, s.Type, s.Op)
	for _, o := range &g.recent.ops {
		if o == nil {
			break
		}
		if k := &o.key; k.kind == kind && k.dst == len(s.Dst) && k.src == len(s.Src) && k.root == s.Root &&
			k.tag == tagClass(s.Tag) && k.shape == s.Shape && k.distance == distanceOf(s) && o.group == nil {
			o.Dst, o.Src, o.Tag = s.Dst[:k.usedDst], s.Src[:k.usedSrc], s.Tag
			return true, g.runLoaded(ctx, o, status)
		}
	}
	g.e.mu.Unlock()
	return false, nil
}
