package engine

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func (n *messageTree) nodes() int {
	count := 1
	for _, child := range n.children {
		count += child.nodes()
	}
	return count
}

func TestTreeAgainstAList(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var s messageTree
	var list []message
	var id uint64
	for step := range 40_000 {
		due, growing := time.Duration(random.IntN(5000)), step%20_000 < 10_000
		i := random.IntN(len(list) + 1)
		switch choice := random.IntN(10); {
		case i == len(list) || growing && choice < 6:
			id += 1 + random.Uint64N(3)
			list = append(list, message{id: id, due: due})
			s.add(list[len(list)-1])
		case choice%2 == 0:
			list[i].due = due
			s.update(list[i])
		default:
			s.remove(list[i].id)
			if _, found := s.find(list[i].id); found {
				t.Fatalf("step %d: a removed message is found", step)
			}
			list = slices.Delete(list, i, i+1)
		}
		now := time.Duration(random.IntN(50))
		var want message
		if i := slices.IndexFunc(list, func(m message) bool { return m.due <= now }); i >= 0 {
			want = list[i]
		}
		got, _ := s.firstDue(now)
		if again, _ := s.find(want.id); got != want || want.id != 0 && again != want {
			t.Fatalf("step %d: got %v and %v, want %v", step, got, again, want)
		}
		if step%100 == 0 && s.nodes() > 4+len(list)/8 {
			t.Fatalf("step %d: %d messages take %d nodes", step, len(list), s.nodes())
		}
	}
}
