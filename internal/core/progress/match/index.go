package match

import "github.com/lbcomm/lbcomm/internal/call"

// An index lists a Queue's items by the key of a receive, oldest first. It knows an item
// by its number, which counts those that were added before it.
type index struct {
	lists         map[Key][]int
	holdsMessages bool   // so each is listed under all its takers
	removed       []bool // by number; such an item leaves a list once it has come to the front
}

// takers returns the keys of all receives that take a message.
func takers(message Key) [4]Key {
	return [...]Key{
		message, {call.AnySource, message.Tag, message.Library},
		{message.Source, call.AnyTag, message.Library}, {call.AnySource, call.AnyTag, message.Library},
	}
}

// add lists the newest item, and returns its number.
func (x *index) add(key Key) (number int) {
	number, x.removed = len(x.removed), append(x.removed, false)
	for i, taker := range takers(key) {
		if i == 0 || x.holdsMessages {
			x.lists[taker] = append(x.lists[taker], number)
		}
	}
	return number
}

// oldest returns the oldest item that is listed under any of the keys.
func (x *index) oldest(keys []Key) (number int, found bool) {
	for _, key := range keys {
		listed := x.lists[key]
		if len(listed) == 0 {
			continue
		}
		for len(listed) > 0 && x.removed[listed[0]] {
			listed = listed[1:]
		}
		x.lists[key] = listed
		if len(listed) > 0 && (!found || listed[0] < number) {
			number, found = listed[0], true
		}
	}
	return number, found
}
