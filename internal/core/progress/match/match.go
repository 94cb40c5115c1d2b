// Package match has the match queues of messages: one for the receives that are posted,
// and one for the unexpected messages. Each operation takes constant time on average,
// however long a queue is and wherever the match lies in it.
package match

import "github.com/lbcomm/lbcomm/internal/call"

// Key is what matching compares. A receive's may hold call.AnySource and call.AnyTag.
type Key struct {
	Source, Tag int32
	Library     bool
}

func (receive Key) takes(message Key) bool {
	return (receive.Source == message.Source || receive.Source == call.AnySource) &&
		(receive.Tag == message.Tag || receive.Tag == call.AnyTag) && receive.Library == message.Library
}

// An Item is the part of a T that lets it stand in one Queue at a time, without allocating.
type Item[T any] struct {
	Key   Key
	Value *T

	queue      *Queue[T]
	prev, next *Item[T]
	number     int // in the queue's index, while it has one
}

// Most matches are among the first few items. A search that passes maxScan builds an
// index, which lasts until it mostly holds items that have been removed.
const maxScan = 16

// A Queue holds either receives or messages, oldest first. The zero value is empty.
type Queue[T any] struct {
	head, tail *Item[T]
	length     int

	index   *index // nil until a search needs one
	indexed []*T   // by their numbers there
}

// Len returns the number of items.
func (q *Queue[T]) Len() int { return q.length }

// Front returns the oldest value, or nil.
func (q *Queue[T]) Front() *T {
	if q.head == nil {
		return nil
	}
	return q.head.Value
}

// Push adds the newest item.
func (q *Queue[T]) Push(item *Item[T]) {
	item.queue, item.prev = q, q.tail
	if q.tail == nil {
		q.head = item
	} else {
		q.tail.next = item
	}
	q.tail = item
	q.length++
	if q.index != nil {
		q.addToIndex(item)
	}
}

// Remove takes the item out of its queue, if it is in one.
func (item *Item[T]) Remove() {
	q := item.queue
	if q == nil {
		return
	}
	if item.prev == nil {
		q.head = item.next
	} else {
		item.prev.next = item.next
	}
	if item.next == nil {
		q.tail = item.prev
	} else {
		item.next.prev = item.prev
	}
	item.queue, item.prev, item.next = nil, nil, nil
	q.length--
	if q.index == nil {
		return
	}
	q.index.removed[item.number], q.indexed[item.number] = true, nil
	if len(q.indexed) > 2*q.length {
		q.index, q.indexed = nil, nil
	}
}

// FindReceive returns the oldest receive that takes a message, or nil.
func (q *Queue[T]) FindReceive(message Key) *T {
	item := q.head
	for scanned := 0; item != nil && scanned < maxScan; item, scanned = item.next, scanned+1 {
		if item.Key.takes(message) {
			return item.Value
		}
	}
	if item == nil {
		return nil
	}
	keys := takers(message)
	return q.lookUp(keys[:], false)
}

// FindMessage returns the oldest message that a receive takes, or nil.
func (q *Queue[T]) FindMessage(receive Key) *T {
	item := q.head
	for scanned := 0; item != nil && scanned < maxScan; item, scanned = item.next, scanned+1 {
		if receive.takes(item.Key) {
			return item.Value
		}
	}
	if item == nil {
		return nil
	}
	return q.lookUp([]Key{receive}, true)
}

// lookUp returns the oldest value that the index lists under any of the keys, or nil.
func (q *Queue[T]) lookUp(keys []Key, holdsMessages bool) *T {
	if q.index == nil {
		q.index = &index{lists: make(map[Key][]int), holdsMessages: holdsMessages}
		for item := q.head; item != nil; item = item.next {
			q.addToIndex(item)
		}
	}
	if number, found := q.index.oldest(keys); found {
		return q.indexed[number]
	}
	return nil
}

func (q *Queue[T]) addToIndex(item *Item[T]) {
	item.number, q.indexed = q.index.add(item.Key), append(q.indexed, item.Value)
}
