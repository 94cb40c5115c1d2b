package dist

import (
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// part is local memory that holds a share from some window's corner on, or a packed selection.
type part struct {
	device.View
	rows, cols numbering
}

// numbering says where a part keeps an index: at its position in held, less those skipped.
// The zero value is that of a packed selection, whose lattices lie end to end.
type numbering struct {
	held    cycle
	skipped int
}

// wholePart returns the part that holds all of a share.
func wholePart(v device.View, s share) part {
	return part{v, numbering{held: s.rows}, numbering{held: s.cols}}
}

// packedAt returns the part that holds s, offset elements into m.
func (s selection) packedAt(m device.Memory, t elem.Type, offset int) part {
	return part{View: device.Packed(m.Slice(offset*t.Size(), s.len()*t.Size()), t, total(s.rows), total(s.cols))}
}

// view returns the elements of p that lie in w.
func (p part) view(w window) device.View {
	local := func(n numbering, in interval) device.Range {
		positions := n.held.positions(in)
		return device.Range{First: positions.lo - n.skipped, Step: 1, Count: positions.len()}
	}
	return p.Select(local(p.rows, w.rows), local(p.cols, w.cols))
}

// offsets returns where a lattice's indices lie in memory, if local indices are step elements
// apart. before is the number of indices in the selection's earlier lattices.
func (n numbering) offsets(l lattice, before, step int) lattice {
	if n == (numbering{}) {
		l.first = before * step
		for k, each := range l.loops {
			l.loops[k].step = step
			step *= each.count
		}
		return l
	}
	first := n.held.count(l.first)
	for k, each := range l.loops {
		if each.count > 1 {
			l.loops[k].step = (n.held.count(l.first+each.step) - first) * step
		}
	}
	l.first = (first - n.skipped) * step
	return l
}

// assign sets the elements of s in to, to those in from plus beta times what is there.
func (s selection) assign(space device.Space, to, from part, beta float64) error {
	rowsBefore := 0
	for _, rows := range s.rows {
		toRows, fromRows := to.rows.offsets(rows, rowsBefore, to.RowStep), from.rows.offsets(rows, rowsBefore, from.RowStep)
		colsBefore := 0
		for _, cols := range s.cols {
			toCols, fromCols := to.cols.offsets(cols, colsBefore, to.ColStep), from.cols.offsets(cols, colsBefore, from.ColStep)
			nest := device.NewNest(to.View, toRows.first+toCols.first, from.View, fromRows.first+fromCols.first)
			wrap(&nest, toCols, fromCols)
			wrap(&nest, toRows, fromRows)
			if err := nest.Assign(space, beta); err != nil {
				return err
			}
			colsBefore += cols.len()
		}
		rowsBefore += rows.len()
	}
	return nil
}

// wrap puts the loops of one lattice, as it lies in two parts, around those of a nest.
func wrap(nest *device.Nest, to, from lattice) {
	for k, each := range to.loops {
		nest.Wrap(device.Loop{Count: each.count, DstStep: each.step, SrcStep: from.loops[k].step})
	}
}
