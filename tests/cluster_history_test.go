package tests

import (
	"bufio"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
)

// A clusterCall is one operation on a key whose values are all different, so that
// a value stands for the token that was read with it.
type clusterCall struct {
	verb, key, value string
	expected         clusterItem // by a cas
}

type clusterItem struct {
	value string // empty if the key is absent
	token uint64 // the highest known
}

type clusterAnswer struct {
	code string // empty if the outcome is unknown
	item clusterItem
}

var clusterModel = porcupine.Model{
	Init: func() any { return clusterItem{} },
	Step: func(state, input, output any) (bool, any) {
		now, call, got := state.(clusterItem), input.(clusterCall), output.(clusterAnswer)
		want, next := "HD", clusterItem{call.value, max(now.token, got.item.token)}
		switch present := now.value != ""; {
		case call.verb == "get" && present:
			return got.code == "VA" && got.item.value == now.value && got.item.token >= now.token, got.item
		case call.verb == "get":
			want, next = "EN", now
		case call.verb == "add" && present:
			want, next = "NS", now
		case (call.verb == "cas" || call.verb == "delete") && !present:
			want, next = "NF", now
		case call.verb == "cas" && call.expected.value != now.value:
			want, next = "EX", now
		case call.verb != "delete" && got.code == "HD" && got.item.token <= now.token:
			return false, now
		}
		return got.code == want || got.code == "", next
	},
}

func (c clusterCall) wire() string {
	switch c.verb {
	case "get":
		return fmt.Sprintf("mg %s v c\r\n", c.key)
	case "delete":
		return fmt.Sprintf("md %s\r\n", c.key)
	}
	mode := map[string]string{"set": "MS", "add": "ME", "cas": fmt.Sprint("C", max(c.expected.token, 1))}[c.verb]
	return fmt.Sprintf("ms %s %d c %s\r\n%s\r\n", c.key, len(c.value), mode, c.value)
}

// A clusterHistory records what plain clients, each tied to one node, ask and are told.
type clusterHistory struct {
	began time.Time
	mu    sync.Mutex
	byKey map[string][]porcupine.Operation
	codes map[string]int
}

func newClusterHistory() *clusterHistory {
	return &clusterHistory{began: time.Now(), byKey: map[string][]porcupine.Operation{}, codes: map[string]int{}}
}

func (h *clusterHistory) run(ctx context.Context, id int, addr string) {
	random := rand.New(rand.NewPCG(1, uint64(id)))
	for serial := 0; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			continue
		}
		var last clusterItem
		for r := bufio.NewReader(conn); ctx.Err() == nil && err == nil; time.Sleep(2 * time.Millisecond) {
			serial++
			// Each key is used for some seconds, across a few faults. That bounds the
			// number of unknown outcomes in its history, and so the time to check it.
			call := clusterCall{
				verb:     []string{"get", "get", "get", "cas", "cas", "set", "add", "delete"}[random.IntN(8)],
				key:      fmt.Sprintf("pin:%d-%d", id%2, (time.Since(h.began)+time.Duration(id%2)*2*time.Second)/(4*time.Second)),
				expected: last,
			}
			if call.verb != "get" && call.verb != "delete" {
				call.value = fmt.Sprintf("%d.%d", id, serial)
			}
			var got clusterAnswer
			got, err = h.perform(conn, r, call)
			if got.code == "VA" {
				last = got.item
			}
		}
		conn.Close()
	}
}

func (h *clusterHistory) perform(conn net.Conn, r *bufio.Reader, call clusterCall) (got clusterAnswer, err error) {
	op := porcupine.Operation{Input: call, Call: int64(time.Since(h.began))}
	conn.SetDeadline(time.Now().Add(6 * time.Second))
	var line string
	_, err = fmt.Fprint(conn, call.wire())
	if err == nil {
		line, err = r.ReadString('\n')
	}
	if err == nil && strings.HasPrefix(line, "VA") {
		got.item.value, err = r.ReadString('\n')
		got.item.value = strings.TrimSpace(got.item.value)
	}
	op.Return = int64(time.Since(h.began))
	switch {
	case err != nil || strings.HasPrefix(line, "SERVER_ERROR outcome unknown"):
		op.Return = math.MaxInt64
	case strings.HasPrefix(line, "SERVER_ERROR not applied"):
		got.code = "not applied" // left out, so that the history is illegal if it was
	default:
		got.code = line[:2]
		if _, token, ok := strings.Cut(line, " c"); ok {
			_, err = fmt.Sscan(token, &got.item.token)
		}
	}
	op.Output = got
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.codes[got.code]++; got.code != "not applied" && (got.code != "" || call.verb != "get") {
		h.byKey[call.key] = append(h.byKey[call.key], op)
	}
	return got, err
}

func (h *clusterHistory) check(t *testing.T) {
	t.Logf("answers, with none for an unknown outcome: %v", h.codes)
	for _, code := range []string{"VA", "EN", "HD", "NS", "EX", "NF", ""} {
		if h.codes[code] == 0 {
			t.Errorf("the history has no answer %q", code)
		}
	}
	for key, ops := range h.byKey {
		if result := porcupine.CheckOperationsTimeout(clusterModel, ops, time.Minute); result != porcupine.Ok {
			t.Errorf("the history of %s is %s: %v", key, result, ops)
		}
	}
}

func TestClusterModelRejectsWrongHistories(t *testing.T) {
	type step struct {
		clusterCall
		clusterAnswer
	}
	wrote := func(verb, value string, token uint64) step {
		return step{clusterCall{verb: verb, value: value}, clusterAnswer{"HD", clusterItem{token: token}}}
	}
	for name, steps := range map[string][]step{
		"a stale read":    {wrote("set", "a", 1), wrote("set", "b", 2), {clusterCall{verb: "get"}, clusterAnswer{"VA", clusterItem{"a", 1}}}},
		"a lost write":    {wrote("set", "a", 1), {clusterCall{verb: "get"}, clusterAnswer{code: "EN"}}},
		"two winners":     {wrote("add", "a", 1), wrote("add", "b", 2)},
		"a falling token": {wrote("set", "a", 2), wrote("set", "b", 1)},
	} {
		var ops []porcupine.Operation
		for i, s := range steps {
			ops = append(ops, porcupine.Operation{Input: s.clusterCall, Output: s.clusterAnswer, Call: int64(2 * i), Return: int64(2*i + 1)})
		}
		if porcupine.CheckOperations(clusterModel, ops) || !porcupine.CheckOperations(clusterModel, ops[:len(ops)-1]) {
			t.Errorf("the model misjudges %s", name)
		}
	}
}
