package dist

import (
	"math"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// panels is the windows of a factor that the steps of a product multiply, dealt as the
// scheme needs them. The stationary factor has one, which is the whole matrix.
type panels struct {
	factor
	along         index
	walked        bool // the factor has that index
	width         int
	typ           elem.Type // of the buffers
	mine, largest share

	// routes lead from A or B to the buffers, or from the buffers to C. They are nil
	// if the factor's own memory serves.
	routes  []route
	buffers []device.Memory // which the steps use alternately

	rounded device.View // a stationary A or B at the product's precision, if that took a copy
}

func (p *product) newPanels(s scheme, f factor, x *exchanger) panels {
	need := p.need(s, f)
	result := panels{factor: f, along: s.along, walked: f.has(s.along), typ: f.local.Type, mine: need.shareOf(x.rank), largest: need.largest()}
	switch isC := !f.has(indexK); {
	case isC && !p.accumulatesInC(s):
		result.routes = newRoutes(f.distribution, need, true, x.rank, x.size)
	case !isC && !p.inPlace(s, f):
		result.routes = newRoutes(need, f.distribution, false, x.rank, x.size)
		if p.precision == device.BF16 {
			result.typ = elem.BFloat16 // the sender rounds, so that half the bytes travel
		}
	}
	return result
}

// travels reports whether each step has a panel to move.
func (p *panels) travels() bool { return p.walked && p.routes != nil }

// maxWidth returns how wide the limits let a panel be. It is the same on all ranks.
func (p *panels) maxWidth(l Limits) int {
	if !p.travels() {
		return math.MaxInt
	}
	length := p.largest.rows.count(p.rows)
	if p.rowIndex == p.along {
		length = p.largest.cols.count(p.cols)
	}
	return max(l.Panel, l.PanelBytes/p.typ.Size()/length)
}

// allocate makes room for a panel of the given width, and with overlap for the next.
func (p *panels) allocate(s device.Space, width int, overlap bool) error {
	p.width = width
	count := 0
	switch {
	case p.travels() && overlap:
		count = 2
	case p.routes != nil:
		count = 1
	}
	rows, cols := p.mine.positions(p.window(0))
	for range count {
		buffer, err := device.Alloc(s, rows.len()*cols.len()*p.typ.Size())
		if err != nil {
			return err
		}
		p.buffers = append(p.buffers, buffer)
	}
	return nil
}

// free keeps an earlier error in *err.
func (p *panels) free(s device.Space, err *error) {
	for _, buffer := range p.buffers {
		device.Free(s, buffer, err)
	}
	device.Free(s, p.rounded.Memory, err)
}

// window returns the part of the whole factor that a step uses.
func (p *panels) window(step int) window {
	w := whole(p.rows, p.cols)
	if p.rowIndex == p.along {
		w.rows = interval{step * p.width, min((step+1)*p.width, p.rows)}
	}
	if p.colIndex == p.along {
		w.cols = interval{step * p.width, min((step+1)*p.width, p.cols)}
	}
	return w
}

// part returns the memory that holds this rank's share of a step's window.
func (p *panels) part(step int) part {
	if p.routes == nil {
		return p.local
	}
	rows, cols := p.mine.positions(p.window(step))
	return part{
		device.Packed(p.buffers[step%len(p.buffers)], p.typ, rows.len(), cols.len()),
		numbering{p.mine.rows, rows.lo}, numbering{p.mine.cols, cols.lo},
	}
}

func (p *panels) view(step int) device.View {
	if p.isRounded() {
		return p.rounded
	}
	return p.part(step).view(p.window(step))
}

func (p *panels) isRounded() bool { return !p.rounded.Empty() }

// fetching returns the transfer that brings a step its panel of A or B. It has no routes if
// the panel is there already.
func (p *panels) fetching(step int) transfer {
	if !p.walked && step > 0 {
		return transfer{}
	}
	return transfer{routes: p.routes, to: p.part(step), from: p.local, window: p.window(step)}
}
