package store

import (
	"slices"
	"sync"
	"sync/atomic"
)

// observers is a set of hooks that can be called without a lock.
type observers struct {
	mu   sync.Mutex // serializes changes
	list atomic.Pointer[[]*func(key []byte)]
}

func (o *observers) any() bool { return o.list.Load() != nil }

func (o *observers) notify(key []byte) {
	if list := o.list.Load(); list != nil {
		for _, f := range *list {
			(*f)(key)
		}
	}
}

func (o *observers) add(f func(key []byte)) (cancel func()) {
	o.toggle(&f)
	return sync.OnceFunc(func() { o.toggle(&f) })
}

// toggle adds f, or removes it if it is there.
func (o *observers) toggle(f *func(key []byte)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	var list []*func(key []byte)
	if old := o.list.Load(); old != nil {
		list = slices.Clone(*old)
	}
	if i := slices.Index(list, f); i >= 0 {
		list = slices.Delete(list, i, i+1)
	} else {
		list = append(list, f)
	}
	if len(list) == 0 {
		o.list.Store(nil)
	} else {
		o.list.Store(&list)
	}
}
