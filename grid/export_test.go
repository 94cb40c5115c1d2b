package grid

import "github.com/lbcomm/lbcomm/engine"

var DefaultHeight = defaultHeight

// Comms returns all communicators that the mesh has made.
func (m *Mesh) Comms() (all []*engine.Comm) {
	for _, d := range m.dims {
		all = append(all, (*engine.Comm)(d.comm))
	}
	for _, c := range m.joint {
		if c != nil {
			all = append(all, (*engine.Comm)(c))
		}
	}
	return all
}
