package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/spf13/pflag"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/cli"
)

var queueCommand = command{
	name: "queue", args: "put KEY VALUE | take KEY | count KEY", min: 2, max: 3,
	summary: "Put a message into a queue, take one out, or count them",
	examples: "queue put pin:orders order-7\n" +
		"queue put pin:orders - --delay 10m < order.json\n" +
		"queue take pin:orders --wait 1m    # prints the message, and then removes it\n" +
		"queue count pin:orders",
	setup: func(f *pflag.FlagSet) action {
		q := &queueFlags{given: f}
		f.DurationVar(&q.delay, "delay", 0, "put: how long until the message can be taken")
		f.IntVar(&q.capacity, "capacity", 0, "put: fail if the queue has this `number` of messages (default no limit)")
		f.DurationVarP(&q.wait, "wait", "w", 0, "take: how long to wait for a message")
		return q.run
	},
}

// queueAckTime is how soon a message comes again if memcasctl dies before it has printed it.
const queueAckTime = time.Minute

type queueFlags struct {
	given       *pflag.FlagSet
	delay, wait time.Duration
	capacity    int
}

func (f *queueFlags) run(ctx context.Context, s *session, args []string) error {
	verb, key := args[0], cli.Undisplay(args[1])
	for flag, owner := range map[string]string{"delay": "put", "capacity": "put", "wait": "take"} {
		if f.given.Changed(flag) && verb != owner {
			return usageError("--%s is only for queue %s", flag, owner)
		}
	}
	if f.wait < 0 || f.delay < 0 {
		return usageError("--wait and --delay cannot be negative")
	}
	if !f.given.Changed("capacity") {
		f.capacity = math.MaxInt
	}
	queue := s.client.WithPrefix("").Queue(key, f.capacity, queueAckTime)
	switch {
	case verb == "put" && len(args) == 3:
		return f.put(ctx, s, queue, args[2])
	case verb == "take" && len(args) == 2:
		return f.take(ctx, s, queue)
	case verb == "count" && len(args) == 2:
		return countMessages(ctx, s, queue)
	}
	return usageError("want put KEY VALUE, take KEY or count KEY (see memcasctl queue --help)")
}

func (f *queueFlags) put(ctx context.Context, s *session, queue *client.Queue, value string) error {
	body, err := readValue(ctx, value)
	if err != nil {
		return err
	}
	ctx, cancel := limitWrite(ctx)
	defer cancel()
	results, err := s.client.Txn(ctx, queue.PutStep(body).WithDelay(f.delay))
	if failure, ok := errors.AsType[*client.StepError](err); ok {
		return fmt.Errorf("put %q: %w", failure.Key, failure.Err) // The user has written no steps.
	}
	if err != nil {
		return err
	}
	return s.printWriteResult(struct {
		ID uint64 `json:"id"`
	}{results[0].ID}, "")
}

// take acknowledges the message only after it is printed, so that a failure loses nothing.
func (f *queueFlags) take(ctx context.Context, s *session, queue *client.Queue) error {
	message, err := f.next(ctx, queue)
	if err != nil {
		return err
	}
	printErr := s.print(struct {
		ID uint64 `json:"id"`
		valueField
		Deliveries int `json:"deliveries"`
	}{message.ID, newValueField(message.Body), message.Deliveries}, s.valueText(message.Body))

	ctx, cancel := limitWrite(context.WithoutCancel(ctx))
	defer cancel()
	if printErr != nil {
		return errors.Join(fmt.Errorf("the message stays in the queue: %w", printErr), message.Defer(ctx, 0))
	}
	if err := message.Ack(ctx); err != nil {
		return exitError{exitUnknown, "the message was printed, but may come again: " + err.Error()}
	}
	return nil
}

// next takes a message, and waits for one if --wait says so.
func (f *queueFlags) next(ctx context.Context, queue *client.Queue) (*client.Message, error) {
	tryCtx, cancel := limitWrite(ctx)
	defer cancel()
	message, err := queue.TryTake(tryCtx)
	if f.wait == 0 || !errors.Is(err, client.ErrEmpty) {
		return message, err
	}
	waitCtx, cancel := context.WithTimeout(ctx, f.wait)
	defer cancel()
	message, err = queue.Take(waitCtx)
	if errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, client.ErrOutcomeUnknown) {
		return nil, fmt.Errorf("%w after %v", client.ErrEmpty, f.wait)
	}
	return message, err
}

func countMessages(ctx context.Context, s *session, queue *client.Queue) error {
	ctx, cancel := limitWrite(ctx) // Len converts a queue of 0.1.0, which is a write.
	defer cancel()
	count, err := queue.Len(ctx)
	if err != nil {
		return err
	}
	return s.print(struct {
		Count int `json:"count"`
	}{count}, fmt.Sprintln(count))
}
