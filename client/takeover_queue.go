package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/memcas/memcas/internal/txn"
)

// In 0.1.0 a queue's key held a line of JSON, and after it the newest message.
// Each other message was under KEY/NUMBER. Such a queue is converted in place:
//
//  1. One transaction moves the JSON to a progress key, and makes the queue's key an
//     empty queue. From then on a client of 0.1.0 gets an error.
//  2. Each further transaction moves the oldest messages, and updates the progress
//     key if nobody else has. The last one deletes that key.
//
// Any client that finds the progress key goes on with step 2 before it uses the
// queue. So a crash loses nothing, and the messages keep their order.

// An oldQueue is the JSON of 0.1.0, and with Moved, that of the progress key.
type oldQueue struct {
	Head   uint64       `json:"head"` // the messages from Head up to Tail were never taken
	Tail   uint64       `json:"tail"`
	Taken  []oldMessage `json:"taken,omitempty"`  // not acknowledged, oldest first
	Inline bool         `json:"inline,omitempty"` // the body of message Tail-1 follows the JSON

	// Moved are the keys of moved bodies that are still to be deleted. Those on other
	// servers than the queue cannot be deleted by the transaction that moves them.
	Moved []string `json:"moved,omitempty"`
}

type oldMessage struct {
	Number     uint64 `json:"n"`
	Deliveries uint64 `json:"count"`
	Due        int64  `json:"due"` // when it comes again, in Unix milliseconds
}

// The most messages and bytes that one transaction moves, unless one message is larger.
const (
	maxMovedMessages = 256
	maxMovedBytes    = 128 << 10
)

func parseOldQueue(item Item) (old oldQueue, inlineBody []byte, err error) {
	line, inlineBody, _ := bytes.Cut(item.Value, []byte("\n"))
	if err := json.Unmarshal(line, &old); err != nil || old.Head == 0 || old.Tail < old.Head {
		return old, nil, fmt.Errorf("%w: %.40q is not a queue", ErrBadValue, item.Value)
	}
	return old, inlineBody, nil
}

// oldest returns up to n messages.
func (old *oldQueue) oldest(n int) []oldMessage {
	messages := slices.Clone(old.Taken[:min(n, len(old.Taken))])
	for number := old.Head; number < old.Tail && len(messages) < n; number++ {
		messages = append(messages, oldMessage{Number: number})
	}
	return messages
}

// drop removes the n oldest messages.
func (old *oldQueue) drop(n int) {
	taken := min(n, len(old.Taken))
	old.Taken = old.Taken[taken:]
	old.Head += uint64(n - taken)
}

func (q *Queue) progressKey() string { return beside(q.key, "v1") }

func (q *Queue) oldBodyKey(number uint64) string { return q.key + "/" + strconv.FormatUint(number, 10) }

func takeOverQueues(ctx context.Context, steps []Step) error {
	for i := range steps {
		if steps[i].queue == nil {
			continue
		}
		// Moved messages can take more memory. If that runs out, consumers go on with
		// those that have been moved, which makes room for the rest.
		err := steps[i].queue.takeOver(ctx)
		if err != nil && (steps[i].wire.Op == txn.Put || !errors.Is(err, ErrNoMemory)) {
			return err
		}
	}
	return nil
}

// takeOver makes sure that nothing of the queue is left in the format of 0.1.0.
func (q *Queue) takeOver(ctx context.Context) error {
	if q.c.takenOver.has(q.key) {
		return nil
	}
	leave, err := q.c.takeTurn(ctx, "take over "+q.key, 1, true)
	if err != nil {
		return err
	}
	defer leave()
	if q.c.takenOver.has(q.key) {
		return nil
	}
	_, err = q.readAfterTakeOver(ctx)
	return err
}

// readAfterTakeOver returns the queue's item, once it is absent or in today's format.
func (q *Queue) readAfterTakeOver(ctx context.Context) (Item, error) {
	if checkKey(q.progressKey()) != nil { // 0.1.0 allowed no queue with such a key
		q.c.takenOver.add(q.key)
		return q.c.read(ctx, q.key)
	}
	batch := 1 // how many messages to move at once
	for {
		// The queue is read first. If it has been converted, the progress key was made by then.
		items, err := q.c.readAll(ctx, []string{q.key, q.progressKey()})
		if err != nil {
			return Item{}, err
		}
		queue, progress := items[0], items[1]
		_, err = parseNumber(queue, strconv.ParseUint)
		isOld := err != nil // in today's format, a queue reads as its length
		tried := batch
		switch {
		case progress.Found():
			batch, err = q.moveMessages(ctx, progress, batch)
		case isOld:
			err = q.beginTakeOver(ctx, queue)
		default:
			q.c.takenOver.add(q.key)
			return queue, nil
		}
		if errors.Is(err, ErrNoMemory) && tried > 1 {
			batch = 1
		} else if err != nil && !lostRace(err) {
			return Item{}, asNotApplied(withoutStep(err), q.c.life.Ended(ctx))
		}
	}
}

func (q *Queue) beginTakeOver(ctx context.Context, item Item) error {
	old, inlineBody, err := parseOldQueue(item)
	if err != nil {
		return err
	}
	steps := []Step{DeleteStep(q.key).IfToken(item.Token)}
	if old.Inline {
		old.Inline = false
		body := Item{Key: q.oldBodyKey(old.Tail - 1), Value: inlineBody}
		together, err := q.c.areTogether(ctx, q.key, body.Key)
		if err != nil {
			return err
		}
		if together && len(inlineBody) <= maxMovedBytes { // this needs no free memory
			steps = append(steps, SetStep(body.Key, body.Value, Forever))
		} else if err := q.c.set(ctx, body, Forever); err != nil {
			return err
		}
	}
	progress, err := json.Marshal(old)
	if err != nil {
		return err
	}
	// No step makes an empty queue. So one message is put, taken and acknowledged, with
	// the id before the oldest one.
	id := old.Head - 1
	if len(old.Taken) > 0 {
		id = old.Taken[0].Number - 1
	}
	_, err = q.c.transact(ctx, append(steps,
		AddStep(q.progressKey(), progress, Forever),
		Step{key: q.key, wire: txn.Step{Op: txn.Put, ID: id}},
		Step{key: q.key, wire: txn.Step{Op: txn.Take, TTL: time.Second}},
		Step{key: q.key, wire: txn.Step{Op: txn.Ack, ID: id}},
	)...)
	return err
}

// moveMessages moves up to batch messages, and returns how many to try next time.
func (q *Queue) moveMessages(ctx context.Context, progress Item, batch int) (next int, err error) {
	old, _, err := parseOldQueue(progress)
	if err != nil {
		return batch, err
	}
	for _, key := range old.Moved {
		if err := q.c.delete(ctx, key); err != nil && !errors.Is(err, ErrCacheMiss) {
			return batch, err
		}
	}
	old.Moved = nil
	messages := old.oldest(batch)
	if len(messages) == 0 {
		_, err := q.c.transact(ctx, DeleteStep(progress.Key).IfToken(progress.Token))
		return batch, err
	}
	steps, moved, err := q.movingSteps(ctx, &old, messages)
	if err != nil {
		return batch, err
	}
	old.drop(moved)
	value, err := json.Marshal(old)
	if err != nil {
		return batch, err
	}
	steps = slices.Insert(steps, 0, SetStep(progress.Key, value, Forever).IfToken(progress.Token))
	_, err = q.c.transact(ctx, steps...)
	if failure, failed := errors.AsType[*StepError](err); failed && steps[failure.Step].wire.ID != 0 && failure.reason == txn.Conflict {
		// A client in another language has put a message meanwhile, and ids must rise.
		for i := range steps {
			steps[i].wire.ID = 0
		}
		_, err = q.c.transact(ctx, steps...)
	}
	return min(2*moved, maxMovedMessages), err
}

// movingSteps returns the steps that move the first few of the messages, and their number.
func (q *Queue) movingSteps(ctx context.Context, old *oldQueue, messages []oldMessage) (steps []Step, moved int, err error) {
	keys := make([]string, len(messages))
	for i, m := range messages {
		keys[i] = q.oldBodyKey(m.Number)
	}
	bodies, err := q.c.readAll(ctx, keys)
	if err != nil {
		return nil, 0, err
	}
	server, err := q.c.identity(ctx, q.key)
	if err != nil {
		return nil, 0, err
	}
	size := 0
	for i, body := range bodies {
		size += len(body.Value)
		if size > maxMovedBytes && len(steps) > 0 {
			return steps, i, nil
		}
		if !body.Found() { // its acknowledgement had begun
			continue
		}
		together, err := q.c.areTogether(ctx, q.key, body.Key)
		if err != nil {
			return nil, 0, err
		}
		if together {
			steps = append(steps, DeleteStep(body.Key))
		} else {
			old.Moved = append(old.Moved, body.Key)
		}
		m := messages[i]
		put := Step{key: q.key, wire: txn.Step{Op: txn.Put, Value: body.Value, ID: m.Number, Deliveries: m.Deliveries}}
		steps = append(steps, put.WithDelay(max(time.Until(time.UnixMilli(m.Due))-server.Skew, 0)))
	}
	return steps, len(bodies), nil
}
