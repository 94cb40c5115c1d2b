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
	var host, devices []numberedView // all devices share one space of addresses
	for index, m := range ms {
		switch local, err := locate(m); {
		case err != nil || local.Empty():
		case local.space == device.Host:
			host = append(host, numberedView{local.View, index})
		default:
			devices = append(devices, numberedView{local.View, index})
		}
	}
	return findOverlap(host, devices)
}

type numberedView struct {
	device.View
	index int
}

// findOverlap searches each list by itself, and sorts it.
func findOverlap(lists ...[]numberedView) (i, j int, found bool) {
	for _, entries := range lists {
		slices.SortFunc(entries, func(a, b numberedView) int { return cmp.Or(b.Distance(a.View), a.index-b.index) })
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
