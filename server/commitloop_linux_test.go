package server_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/server/servertest"
	"github.com/memcas/memcas/store"
)

// A groupDisk commits on the goroutine that calls GroupCommit, as a cluster node does.
type groupDisk struct {
	*slowDisk
	sync func(*store.Batch) // stands for the write to the disk
}

func (d groupDisk) GroupCommit(submit func() bool) {
	for committed := true; committed; {
		committed = submit() && d.commitOne()
	}
}

// Submit commits a batch a little later, unless GroupCommit has done so.
func (d groupDisk) Submit(b *store.Batch, done func()) {
	d.slowDisk.Submit(b, done)
	time.AfterFunc(20*time.Millisecond, func() { d.commitOne() })
}

func (d groupDisk) commitOne() bool {
	select {
	case s, open := <-d.queue:
		if open {
			d.sync(s.batch)
			d.complete(s)
		}
		return open
	default:
		return false
	}
}

func startOnGroupDisk(t *testing.T, sync func(*store.Batch)) (fixture, *slowDisk) {
	t.Helper()
	disk := newSlowDisk(t)
	return fixture{servertest.StartWith(t, store.Options{Pinned: groupDisk{disk, sync}}, server.Config{Loops: 1}), t}, disk
}

func TestCommitLoopGoesOnWhileACommitHangs(t *testing.T) {
	hung, resume := make(chan struct{}), make(chan struct{})
	f, _ := startOnGroupDisk(t, func(b *store.Batch) {
		if b.Ops[0].Kind == store.Incr {
			hung <- struct{}{}
			<-resume
		}
	})
	writer, reader := f.dial(), f.dial()
	writer.Ask("ms pin:k 1\r\n0") // A write moves a connection to the commit loop.
	reader.Ask("md pin:absent")

	for i := range 3 { // each time, another goroutine takes the loop over
		writer.Send("ma pin:k\r\n")
		<-hung
		reader.Send("mg pin:k v\r\n")
		reader.Expect(fmt.Sprintf("VA 1\r\n%d\r\n", i))
		resume <- struct{}{}
		writer.Expect("HD\r\n")
	}
}

func TestCacheKeyTakesAConnectionOffTheCommitLoop(t *testing.T) {
	f, disk := startOnGroupDisk(t, func(*store.Batch) {})
	disk.run()
	c := f.dial()
	socket := func() int {
		fds := serverSide(t, c)
		if len(fds) != 1 || fcntl(fds[0], syscall.F_GETFL)&syscall.O_NONBLOCK == 0 {
			t.Fatalf("want one descriptor that does not block, got %v", fds)
		}
		return fds[0]
	}
	c.Ask("mn")
	onLoop := socket()
	for _, request := range []string{"md pin:k", "mg pin:k", "version", "md pin:k"} {
		c.Ask(request)
	}
	if socket() != onLoop { // the plain driver has a copy of the descriptor
		t.Error("a connection with only pinned keys has left the loops")
	}
	c.Send("ms pin:k 1\r\na\r\nms k 1\r\nb\r\nget pin:k k\r\n")
	c.Expect("HD\r\nHD\r\nVALUE pin:k 0 1\r\na\r\nVALUE k 0 1\r\nb\r\nEND\r\n")
	if socket() == onLoop {
		t.Error("a cache key was served by the commit loop")
	}
}

// The loop and another goroutine both complete batches, while more input comes.
func TestCommitLoopAnswersEveryRequestInOrder(t *testing.T) {
	f, disk := startOnGroupDisk(t, func(*store.Batch) {})
	disk.run()
	var senders sync.WaitGroup
	defer senders.Wait()
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 0))
		var requests, replies strings.Builder
		key := fmt.Sprint("pin:", seed)
		for i := range 300 {
			value := strings.Repeat(fmt.Sprint(i%10), 1+random.IntN(1<<random.IntN(13)))
			fmt.Fprintf(&requests, "ms %s %d\r\n%s\r\n", key, len(value), value)
			replies.WriteString("HD\r\n")
			for range random.IntN(1 << random.IntN(8)) {
				fmt.Fprintf(&requests, "mg %s s\r\n", key)
				fmt.Fprintf(&replies, "HD s%d\r\n", len(value))
			}
		}
		c := f.dial()
		defer c.Expect(replies.String())
		senders.Go(func() {
			for rest := requests.String(); rest != ""; {
				n, err := c.Write([]byte(rest[:1+random.IntN(min(len(rest), 1<<random.IntN(16)))]))
				if err != nil {
					t.Error(err)
					return
				}
				rest = rest[n:]
			}
		})
	}
}

// A watchedDisk calls onRead before each read that needs no commit.
type watchedDisk struct {
	*slowDisk
	onRead func()
}

func (d watchedDisk) Do(b *store.Batch) {
	if b.Ops[len(b.Results)].IsRead() {
		d.onRead()
	}
	d.slowDisk.Do(b)
}

// The goroutine that completes a batch may be the one that writes the log, or sends heartbeats.
func TestEndlessInputDoesNotKeepTheGoroutineThatCompletesABatch(t *testing.T) {
	t.Parallel()
	const read = "mg pin:k q\r\n"
	var client atomic.Pointer[testbed.Conn]
	var reads atomic.Int64
	disk := watchedDisk{newSlowDisk(t), func() {
		reads.Add(1)
		_, _ = client.Load().Write([]byte(read)) // It fails only after the test.
		time.Sleep(20 * time.Millisecond)        // The loop sees the new input meanwhile.
	}}
	c := fixture{servertest.StartWith(t, store.Options{Pinned: disk}, server.Config{Loops: 1}), t}.dial()
	client.Store(c)
	c.Send("md pin:k\r\n")
	_, complete := disk.next(t)
	c.Send(read)
	_ = c.SetWriteDeadline(time.Time{}) // Send has set one, which would end the input.
	time.Sleep(20 * time.Millisecond)

	var returned atomic.Bool
	go func() {
		complete()
		returned.Store(true)
	}()
	testbed.Eventually(t, "the completion to return", returned.Load)
	testbed.Eventually(t, "the loop to read on", func() bool { return reads.Load() > 3 })
}
