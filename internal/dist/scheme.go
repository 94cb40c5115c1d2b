package dist

import (
	"math"
	"slices"

	"github.com/lbcomm/lbcomm/internal/device"
)

// index is one of the three of C(i,j) = Σₖ A(i,k)·B(k,j).
type index int

const (
	indexI index = iota
	indexJ
	indexK
)

// factor is a matrix of a product, and the indices of its rows and columns.
type factor struct {
	operand
	rowIndex, colIndex index
}

func (f factor) has(x index) bool { return f.rowIndex == x || f.colIndex == x }

// axis returns how f deals an index that it has.
func (f factor) axis(x index) Axis {
	if f.rowIndex == x {
		return f.Rows
	}
	return f.Cols
}

// product is C = alpha·op(A)·op(B) + beta·C among n ranks.
type product struct {
	a, b, c     factor
	extent      [3]int // by index
	n           int
	precision   device.Precision
	alpha, beta float64
}

// scheme is a member of the SUMMA family. It deals each index over C's grid; a rank
// multiplies its parts of A and B, and ranks that differ only in k add up theirs.
//
// The index along is not dealt, but walked in panels. The matrix without that index
// is stationary: C for indexK, A for indexJ and B for indexI.
type scheme struct {
	axes  [3]Axis // by index
	along index
}

// need returns the distribution in which s multiplies f.
func (p *product) need(s scheme, f factor) distribution {
	return p.c.in(Layout{s.axes[f.rowIndex], s.axes[f.colIndex]})
}

// inPlace reports whether s can work on f's own memory.
func (p *product) inPlace(s scheme, f factor) bool { return f.equals(p.need(s, f), p.n) }

// choose returns the cheapest scheme. It is a pure function of shared facts.
func (p *product) choose() scheme {
	best := scheme{[3]Axis{p.c.Rows, p.c.Cols, Star}, indexK}
	if p.a.covers(p.need(best, p.a), p.n) && p.b.covers(p.need(best, p.b), p.n) {
		return best // no communication at all, even if ranks repeat each other's work
	}
	least := p.cost(best)
	for _, along := range []index{indexK, indexJ, indexI} {
		for _, stationary := range []Layout{{MC, MR}, {MR, MC}, {VC, Star}, {Star, VC}, {VR, Star}, {Star, VR}} {
			s, first, second := scheme{along: along}, (along+1)%3, (along+2)%3
			for _, s.axes[first] = range p.variants(stationary.Rows, first) {
				for _, s.axes[second] = range p.variants(stationary.Cols, second) {
					if cost := p.cost(s); cost < least {
						best, least = s, cost
					}
				}
			}
		}
	}
	return best
}

// variants returns the ways of dealing an index by an axis that are worth a try: in the
// blocks of each factor that has the index, and without blocks.
func (p *product) variants(a Axis, x index) []Axis {
	axes := make([]Axis, 0, 3)
	add := func(variant Axis) {
		if !slices.Contains(axes, variant) {
			axes = append(axes, variant)
		}
	}
	for _, f := range []*factor{&p.c, &p.a, &p.b} {
		if f.has(x) {
			add(a.Block(f.axis(x).block()))
		}
	}
	add(a)
	return axes
}

// The costs of an element, in multiply-adds. Only their rough size matters: a core does
// about 50 a nanosecond, and a transfer is two strided copies and one between cores.
const (
	copyCost     = 32
	transferCost = 128
)

// cost estimates the time of the busiest rank. Every term is converted before it is
// added, so that no processor fuses the operations and rounds differently.
func (p *product) cost(s scheme) float64 {
	var local [3]float64
	for x, axis := range s.axes {
		local[x] = float64(p.c.cycleOf(axis, 0).count(p.extent[x]))
	}
	cost := float64(local[indexI] * local[indexJ] * local[indexK])
	for _, f := range []factor{p.a, p.b} {
		elements := local[f.rowIndex] * local[f.colIndex]
		if need := p.need(s, f); !f.covers(need, p.n) {
			cost += float64(transferCost * elements)
		} else if !need.covers(f.distribution, p.n) {
			cost += float64(copyCost * elements)
		}
	}
	if !p.accumulatesInC(s) {
		// The terms go to one copy of C, and from there to any others.
		held := p.c.largest()
		result := float64(held.rows.count(p.c.rows)) * float64(held.cols.count(p.c.cols))
		cost += float64(transferCost * math.Max(local[indexI]*local[indexJ], result))
		if p.c.copies() > 1 {
			cost += float64(transferCost * result)
		}
	}
	return cost
}

// accumulatesInC reports whether each rank computes just its part of C, in full.
func (p *product) accumulatesInC(s scheme) bool {
	return p.c.cycleOf(s.axes[indexK], 0).stride == 1 && p.inPlace(s, p.c)
}
