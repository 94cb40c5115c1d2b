package matrix

import (
	"cmp"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/device"
)

// FindOverlap returns the indices i < j of two matrices that share an element, as tied
// weights do. Nil and freed matrices share none.
func FindOverlap[T engine.Number](ms []*Dense[T]) (i, j int, found bool) {
	type entry struct {
		device.View
		index int
	}
	var host, devices []entry // all devices share one space of addresses
	for index, m := range ms {
		switch local, err := locate(m); {
		case err != nil || local.Empty():
		case local.space == device.Host:
			host = append(host, entry{local.View, index})
		default:
			devices = append(devices, entry{local.View, index})
		}
	}
	for _, entries := range [][]entry{host, devices} {
		slices.SortFunc(entries, func(a, b entry) int { return cmp.Or(b.Distance(a.View), a.index-b.index) })
		for n, a := range entries {
			for _, b := range entries[n+1:] {
				if a.Distance(b.View) >= a.Len {
					break
				}
				if a.Overlaps(b.View) {
					return min(a.index, b.index), max(a.index, b.index), true
				}
			}
		}
	}
	return 0, 0, false
}
