package device

import (
	"math"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// MaxLoops is the most loops that a Nest has.
const MaxLoops = 6

// Loop is one loop of a Nest. Its steps are positive, and in elements.
type Loop struct{ Count, DstStep, SrcStep int }

// Nest pairs the elements of two arrays by nested loops, as two views of one shape do by two.
// It takes more to reach the elements of a block-cyclic matrix.
type Nest struct {
	dst, src           Memory
	dstType, srcType   elem.Type
	dstFirst, srcFirst int

	loops [MaxLoops]Loop // the innermost first
	depth int
}

// NewNest returns the nest of one pair of elements, which lie so many into the memory of two views.
func NewNest(dst View, dstFirst int, src View, srcFirst int) Nest {
	return Nest{dst: dst.Memory, src: src.Memory, dstType: dst.Type, srcType: src.Type, dstFirst: dstFirst, srcFirst: srcFirst}
}

// Wrap puts a loop around the others, or lengthens the outermost where that does the same.
func (n *Nest) Wrap(l Loop) {
	if l.Count == 1 {
		return
	}
	if n.depth > 0 {
		outer := &n.loops[n.depth-1]
		if l.DstStep == outer.Count*outer.DstStep && l.SrcStep == outer.Count*outer.SrcStep {
			outer.Count *= l.Count
			return
		}
	}
	n.loops[n.depth] = l
	n.depth++
}

// Loops returns the loops, the innermost first.
func (n *Nest) Loops() []Loop { return n.loops[:n.depth] }

// Spans returns each side as one row, from its first element to its last.
func (n *Nest) Spans() (dst, src View) {
	dstLen, srcLen := 1, 1
	for _, l := range n.Loops() {
		dstLen += (l.Count - 1) * l.DstStep
		srcLen += (l.Count - 1) * l.SrcStep
	}
	return strided(n.dst, n.dstType, n.dstFirst, 1, dstLen, dstLen, 1), strided(n.src, n.srcType, n.srcFirst, 1, srcLen, srcLen, 1)
}

// Assign sets each element of dst to src's plus beta times its own, which is not read if beta
// is 0. The types are as for Copy if it is, and otherwise as for Apply.
func (n *Nest) Assign(s Space, beta float64) error {
	switch {
	case n.depth > 2 && beta == 0 && n.dstType == n.srcType:
		return s.CopyNest(*n)
	case n.depth > 2 && s != Host:
		return n.assignPacked(s, beta)
	}
	return n.eachPlane(func(dst, src View) error { return assign(s, dst, src, beta) })
}

func assign(s Space, dst, src View, beta float64) error {
	if beta == 0 {
		return s.Copy(dst, src)
	}
	return s.Apply(Formula{Op: AddScaled, Alpha: beta}, dst, src, dst)
}

// assignPacked is Assign by way of a packed copy of each side. That takes a device four launches
// at most, where one for each plane could be thousands.
func (n *Nest) assignPacked(s Space, beta float64) (err error) {
	packSrc, src, err := n.packing(s)
	if err != nil {
		return err
	}
	defer Free(s, src.Memory, &err)
	packDst, dst, err := n.reversed().packing(s)
	if err != nil {
		return err
	}
	defer Free(s, dst.Memory, &err)

	err = packSrc.Assign(s, 0)
	if err == nil && beta != 0 {
		err = packDst.Assign(s, 0)
	}
	if err == nil {
		err = assign(s, dst, src, beta)
	}
	if err != nil {
		return err
	}
	return packDst.reversed().Assign(s, 0)
}

// packing returns the nest that copies the elements of n's src to a new row, which the caller frees.
func (n *Nest) packing(s Space) (_ *Nest, row View, err error) {
	p, elements := &Nest{src: n.src, dstType: n.srcType, srcType: n.srcType, srcFirst: n.srcFirst}, 1
	for _, l := range n.Loops() {
		p.Wrap(Loop{l.Count, elements, l.SrcStep})
		elements *= l.Count
	}
	if p.dst, err = s.Alloc(elements * n.srcType.Size()); err != nil {
		return nil, View{}, err
	}
	return p, Packed(p.dst, n.srcType, 1, elements), nil
}

// reversed returns the nest from n's dst to its src.
func (n *Nest) reversed() *Nest {
	r := &Nest{dst: n.src, src: n.dst, dstType: n.srcType, srcType: n.dstType, dstFirst: n.srcFirst, srcFirst: n.dstFirst}
	for _, l := range n.Loops() {
		r.Wrap(Loop{l.Count, l.SrcStep, l.DstStep})
	}
	return r
}

func (h host) CopyNest(n Nest) error { return n.eachPlane(h.Copy) }

// eachPlane calls f on pairs of views that together have the nest's elements. Two of the loops
// make those views: where there is a choice, the long ones with the least step on each side.
func (n *Nest) eachPlane(f func(dst, src View) error) error {
	outer := *n
	cols := outer.remove(func(l Loop) int { return l.DstStep })
	rows := outer.remove(func(l Loop) int { return l.SrcStep })
	switch {
	case rows.Count == 1:
		rows.DstStep, rows.SrcStep = cols.Count*cols.DstStep, cols.Count*cols.SrcStep
	case rows.DstStep < cols.DstStep:
		rows, cols = cols, rows
	}
	planes := 1
	for _, l := range outer.Loops() {
		planes *= l.Count
	}
	for plane := range planes {
		to, from := n.dstFirst, n.srcFirst
		for _, l := range outer.Loops() {
			to, from = to+plane%l.Count*l.DstStep, from+plane%l.Count*l.SrcStep
			plane /= l.Count
		}
		err := f(strided(n.dst, n.dstType, to, rows.Count, cols.Count, rows.DstStep, cols.DstStep),
			strided(n.src, n.srcType, from, rows.Count, cols.Count, rows.SrcStep, cols.SrcStep))
		if err != nil {
			return err
		}
	}
	return nil
}

// shortLoop is the count below which starting a loop costs more than its elements do.
const shortLoop = 8

// remove takes out the loop with the least step, or the longest if all are short. If there
// is none, it returns one that runs once.
func (n *Nest) remove(step func(Loop) int) Loop {
	best, least := -1, math.MaxInt
	for i, l := range n.Loops() {
		cost := step(l)
		if l.Count < shortLoop {
			cost = math.MaxInt - l.Count
		}
		if cost < least {
			best, least = i, cost
		}
	}
	if best < 0 {
		return Loop{1, 1, 1}
	}
	l := n.loops[best]
	copy(n.loops[best:], n.loops[best+1:])
	n.depth--
	return l
}
