package engine

import (
	"container/heap"
	"time"
)

// A place is an item's membership of one heap. The zero value is in none.
type place[T any] struct {
	item  T
	time  time.Duration
	order uint64 // breaks ties, so it must be unique in the heap
	index int    // from 1
}

// A heapOf orders items by time and then by order. It can move or remove any of them.
type heapOf[T any] []*place[T]

// set adds an item, or moves it if it is in the heap.
func (h *heapOf[T]) set(p *place[T], item T, time time.Duration, order uint64) {
	p.item, p.time, p.order = item, time, order
	if p.index == 0 {
		heap.Push(h, p)
	} else {
		heap.Fix(h, p.index-1)
	}
}

// remove does nothing if the item is not in the heap.
func (h *heapOf[T]) remove(p *place[T]) {
	if p.index != 0 {
		heap.Remove(h, p.index-1)
	}
}

func (h heapOf[T]) first() T { return h[0].item }

func (h heapOf[T]) firstTime() time.Duration {
	if len(h) == 0 {
		return never
	}
	return h[0].time
}

// The rest is for container/heap.

func (h heapOf[T]) Len() int { return len(h) }

func (h heapOf[T]) Less(i, j int) bool {
	a, b := h[i], h[j]
	return a.time < b.time || a.time == b.time && a.order < b.order
}

func (h heapOf[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i+1, j+1
}

func (h *heapOf[T]) Push(x any) {
	p := x.(*place[T])
	*h = append(*h, p)
	p.index = len(*h)
}

func (h *heapOf[T]) Pop() any {
	last := len(*h) - 1
	p := (*h)[last]
	(*h)[last], p.index = nil, 0
	*h = (*h)[:last]
	return p
}
