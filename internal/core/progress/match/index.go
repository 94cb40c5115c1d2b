package match

import (
	"math"

	"github.com/lbcomm/lbcomm/internal/call"
)

// An index lists a Queue's values by the key of a receive, oldest first. It is not generic,
// because every package that can reach a Queue through a Comm compiles all that is.
type index struct {
	lists         map[Key][]*indexed
	holdsMessages bool // so each is listed under all its takers
	added         int
}

// indexed is an Item as the index lists it. It is emptied when the Item is removed, and
// dropped from a list once it has come to the front.
type indexed struct {
	value any
	order int
}

func newIndex(holdsMessages bool) *index {
	return &index{lists: make(map[Key][]*indexed), holdsMessages: holdsMessages}
}

// takers returns the keys of all receives that take a message.
func takers(message Key) [4]Key {
	return [...]Key{
		message, {call.AnySource, message.Tag, message.Library},
		{message.Source, call.AnyTag, message.Library}, {call.AnySource, call.AnyTag, message.Library},
	}
}

// add lists the newest value.
func (x *index) add(key Key, value any) *indexed {
	newest := &indexed{value, x.added}
	x.added++
	for i, taker := range takers(key) {
		if i == 0 || x.holdsMessages {
			x.lists[taker] = append(x.lists[taker], newest)
		}
	}
	return newest
}

// oldest returns the oldest value that is listed under any of the keys, or nil.
func (x *index) oldest(keys []Key) any {
	oldest := &indexed{order: math.MaxInt}
	for _, key := range keys {
		listed := x.lists[key]
		if len(listed) == 0 {
			continue
		}
		for len(listed) > 0 && listed[0].value == nil {
			listed = listed[1:]
		}
		x.lists[key] = listed
		if len(listed) > 0 && listed[0].order < oldest.order {
			oldest = listed[0]
		}
	}
	return oldest.value
}
