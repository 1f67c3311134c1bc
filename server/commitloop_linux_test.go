package server_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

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
