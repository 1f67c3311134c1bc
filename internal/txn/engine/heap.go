package engine

import (
	"container/heap"
	"time"
)

// A heapEntry is an item's membership of one heap. The zero value is in none.
type heapEntry[T any] struct {
	item  T
	time  time.Duration
	order uint64 // breaks ties, so it must be unique in the heap
	index int    // from 1
}

// An indexedHeap orders items by time and then by order. It can move or remove any of them.
type indexedHeap[T any] []*heapEntry[T]

// set adds an item, or moves it if it is in the heap.
func (h *indexedHeap[T]) set(p *heapEntry[T], item T, time time.Duration, order uint64) {
	p.item, p.time, p.order = item, time, order
	if p.index == 0 {
		heap.Push(h, p)
	} else {
		heap.Fix(h, p.index-1)
	}
}

// remove does nothing if the item is not in the heap.
func (h *indexedHeap[T]) remove(p *heapEntry[T]) {
	if p.index != 0 {
		heap.Remove(h, p.index-1)
	}
}

func (h indexedHeap[T]) first() T { return h[0].item }

func (h indexedHeap[T]) firstTime() time.Duration {
	if len(h) == 0 {
		return never
	}
	return h[0].time
}

// The rest is for container/heap.

func (h indexedHeap[T]) Len() int { return len(h) }

func (h indexedHeap[T]) Less(i, j int) bool {
	a, b := h[i], h[j]
	return a.time < b.time || a.time == b.time && a.order < b.order
}

func (h indexedHeap[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i+1, j+1
}

func (h *indexedHeap[T]) Push(x any) {
	p := x.(*heapEntry[T])
	*h = append(*h, p)
	p.index = len(*h)
}

func (h *indexedHeap[T]) Pop() any {
	last := len(*h) - 1
	p := (*h)[last]
	(*h)[last], p.index = nil, 0
	*h = (*h)[:last]
	return p
}
