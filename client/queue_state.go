package client

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

// queueState is the value of a queue's key. Every change to the queue is one
// compare-and-swap of it, so there is no half-done step for a crash to leave.
//
// Messages are numbered. Those from Head up to Tail have never been taken. The
// newest one's body travels in the state itself, and is copied to KEY/NUMBER
// before the next one takes its place.
type queueState struct {
	Head   uint64     `json:"head"`
	Tail   uint64     `json:"tail"`
	Taken  []delivery `json:"taken,omitempty"`  // not acknowledged yet, oldest first
	Inline bool       `json:"inline,omitempty"` // body is that of message Tail-1

	body []byte
}

type delivery struct {
	Number uint64 `json:"n"`
	Count  int    `json:"count"`
	Due    int64  `json:"due"` // when it comes again, in Unix milliseconds
}

// stateRoom is the least size of a state's first line. A full server refuses to
// let a value grow, and the spare room lets consumers drain a queue even then.
const stateRoom = 1024

// parseQueueState reads a line of JSON and the inline body after it.
func parseQueueState(item Item) (*queueState, error) {
	if !item.Found() {
		// Numbers go on rising, so that nothing left of a deleted queue is mistaken for new.
		start := uint64(time.Now().UnixMicro())
		return &queueState{Head: start, Tail: start}, nil
	}
	line, body, _ := bytes.Cut(item.Value, []byte("\n"))
	s := &queueState{body: body}
	if err := json.Unmarshal(bytes.TrimRight(line, " "), s); err != nil || s.Head == 0 || s.Tail < s.Head {
		return nil, fmt.Errorf("%w: %.40q is not a queue", ErrBadValue, item.Value)
	}
	return s, nil
}

func (s *queueState) value() ([]byte, error) {
	line, err := json.Marshal(s)
	return append(fmt.Appendf(nil, "%-*s\n", stateRoom, line), s.body...), err
}

func (s *queueState) len() int { return int(s.Tail-s.Head) + len(s.Taken) }

func (s *queueState) isInline(number uint64) bool { return s.Inline && number == s.Tail-1 }

// find returns a taken message's delivery, or nil.
func (s *queueState) find(number uint64) *delivery {
	if i := slices.IndexFunc(s.Taken, func(d delivery) bool { return d.Number == number }); i >= 0 {
		return &s.Taken[i]
	}
	return nil
}

func (s *queueState) holds(number uint64) bool {
	return s.Head <= number && number < s.Tail || s.find(number) != nil
}

// next returns the oldest message that is due, as part of Taken. If there is
// none, it returns the time until one will be.
func (s *queueState) next(now time.Time) (*delivery, time.Duration) {
	wait := Forever
	for i, d := range s.Taken {
		if wait = min(wait, time.UnixMilli(d.Due).Sub(now)); wait <= 0 {
			return &s.Taken[i], 0
		}
	}
	if s.Head == s.Tail {
		return nil, wait
	}
	s.Taken = append(s.Taken, delivery{Number: s.Head})
	s.Head++
	return &s.Taken[len(s.Taken)-1], 0
}

func (s *queueState) drop(number uint64) {
	s.Taken = slices.DeleteFunc(s.Taken, func(d delivery) bool { return d.Number == number })
	if s.isInline(number) {
		s.Inline, s.body = false, nil
	}
}
