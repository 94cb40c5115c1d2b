package progress

import "slices"

// A queue is a FIFO that stops allocating once it has grown.
type queue[T comparable] struct {
	items []T
	head  int
}

func (q *queue[T]) len() int { return len(q.items) - q.head }
func (q *queue[T]) all() []T { return q.items[q.head:] }

// front returns the oldest item, or the zero value.
func (q *queue[T]) front() (item T) {
	if q.head < len(q.items) {
		item = q.items[q.head]
	}
	return item
}

func (q *queue[T]) push(item T) {
	if len(q.items) == cap(q.items) && q.head > len(q.items)/2 {
		q.items, q.head = slices.Delete(q.items, 0, q.head), 0
	}
	q.items = append(q.items, item)
}

// take removes the i-th oldest item, at a cost in proportion to i.
func (q *queue[T]) take(i int) T {
	var zero T
	live := q.all()
	item := live[i]
	for ; i > 0; i-- {
		live[i] = live[i-1]
	}
	live[0] = zero
	if q.head++; q.head == len(q.items) {
		q.items, q.head = q.items[:0], 0
	}
	return item
}

// remove takes item out, and reports whether it was there.
func (q *queue[T]) remove(item T) bool {
	i := slices.Index(q.all(), item)
	if i >= 0 {
		q.take(i)
	}
	return i >= 0
}

// dropAt removes s[i] in constant time by moving the last item there.
func dropAt[T any](s []*T, i int) []*T {
	last := len(s) - 1
	s[i], s[last] = s[last], nil
	return s[:last]
}
