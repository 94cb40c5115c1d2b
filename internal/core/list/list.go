// Package list has the queue and the unordered removal that the data path uses without allocating.
package list

import "slices"

// A Queue is a FIFO that stops allocating once it has grown.
type Queue[T any] struct {
	items []T
	head  int
}

// Len returns the number of items.
func (q *Queue[T]) Len() int { return len(q.items) - q.head }

// All returns the items, oldest first.
func (q *Queue[T]) All() []T { return q.items[q.head:] }

// Front returns the oldest item, or the zero value.
func (q *Queue[T]) Front() (item T) {
	if q.head < len(q.items) {
		item = q.items[q.head]
	}
	return item
}

// Push adds the newest item.
func (q *Queue[T]) Push(item T) {
	if len(q.items) == cap(q.items) && q.head > len(q.items)/2 {
		q.items, q.head = slices.Delete(q.items, 0, q.head), 0
	}
	q.items = append(q.items, item)
}

// Pop removes the oldest item of a queue that is not empty.
func (q *Queue[T]) Pop() T {
	var zero T
	item := q.items[q.head]
	q.items[q.head] = zero
	q.head++
	if q.head == len(q.items) {
		q.items, q.head = q.items[:0], 0
	}
	return item
}

// DropAt removes s[i] in constant time by moving the last item there.
func DropAt[T any](s []*T, i int) []*T {
	last := len(s) - 1
	s[i], s[last] = s[last], nil
	return s[:last]
}
