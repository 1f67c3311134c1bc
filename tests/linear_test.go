package tests

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"golang.org/x/sync/errgroup"

	"github.com/memcas/memcas/internal/testbed"
)

// linearItem is the state of one key.
type linearItem struct {
	present bool
	value   string
	token   uint64 // the highest that a reply has shown
	shown   bool   // token is that of the present value
}

var linearModel = porcupine.Model{
	Init: func() any { return linearItem{} },
	Step: func(state, op, res any) (bool, any) {
		return state.(linearItem).step(op.(speakerOp), res.(speakerResult))
	},
}

func (it linearItem) step(op speakerOp, res speakerResult) (bool, linearItem) {
	succeeds, value := it.present, op.value
	switch op.verb {
	case "set":
		succeeds = true
	case "add":
		succeeds = !it.present
	case "cas": // its token came from an earlier reply, so one not yet shown cannot match
		succeeds = it.present && it.shown && it.token == op.token
	case "incr":
		n, _ := strconv.Atoi(it.value)
		value = strconv.Itoa(n + 1)
	case "get":
		value = it.value
	}
	switch reads := op.verb == "get" || op.verb == "incr"; {
	case res.ok != succeeds, res.ok && reads && res.value != value:
		return false, it
	case !res.ok:
		return true, it
	case op.verb == "delete":
		return true, linearItem{token: it.token}
	case op.verb == "get" && it.shown:
		return res.token == it.token, it
	case res.token == 0:
		return true, linearItem{true, value, it.token, false}
	}
	return res.token > it.token, linearItem{true, value, res.token, true}
}

// TestLinearizable has clients of all three protocols race on one key, and
// checks that some order of their operations explains every value and token.
func TestLinearizable(t *testing.T) {
	run := func(t *testing.T, addr string) {
		end := time.Now().Add(testbed.Long())
		for seed := uint64(0); seed < 6 || time.Now().Before(end); seed++ {
			key := fmt.Sprint([]string{"k", "pin:k"}[seed%2], seed)
			history := linearHistory(t, addr, key, seed)
			if verdict := porcupine.CheckOperationsTimeout(linearModel, history, 3*testbed.Patience); verdict != porcupine.Ok {
				t.Fatalf("seed %d, key %s: %s\n%+v", seed, key, verdict, history)
			}
		}
	}
	onEachDriver(t, func(t *testing.T, d driver) { run(t, d.start(t).Addr) })
	t.Run("command", func(t *testing.T) { run(t, testbed.Memcas(t).Addr) })
}

func linearHistory(t *testing.T, addr, key string, seed uint64) []porcupine.Operation {
	const clients, opsEach = 6, 150
	verbs := []string{"get", "get", "cas", "cas", "incr", "incr", "set", "add", "delete"}
	histories := make([][]porcupine.Operation, clients)
	start := time.Now()
	var group errgroup.Group
	for id := range clients {
		s, err := speakerDial(addr, speakerDialects[id%len(speakerDialects)])
		check(t, err)
		group.Go(func() error {
			defer resetConn(s.Conn)
			rng := rand.New(rand.NewPCG(seed, uint64(id)))
			token := uint64(1)
			for i := range opsEach {
				op := speakerOp{verb: verbs[rng.IntN(len(verbs))], key: key, value: strconv.Itoa((i*clients + id) * 1000)}
				if op.verb == "cas" {
					op.token = token
				}
				call := time.Since(start)
				res, err := s.do(op)
				if err != nil {
					return err
				}
				histories[id] = append(histories[id], porcupine.Operation{
					ClientId: id, Input: op, Call: int64(call), Output: res, Return: int64(time.Since(start)),
				})
				token = max(token, res.token)
			}
			return nil
		})
	}
	check(t, group.Wait())
	return slices.Concat(histories...)
}

func TestLinearModelRejectsWrongHistories(t *testing.T) {
	set, cas, get := speakerOp{verb: "set", value: "1"}, speakerOp{verb: "cas", value: "2", token: 5}, speakerOp{verb: "get"}
	type event struct {
		op  speakerOp
		res speakerResult
	}
	for name, events := range map[string][]event{
		"two winners of one token": {{cas, speakerResult{true, "", 6}}, {cas, speakerResult{true, "", 7}}},
		"a stale read":             {{cas, speakerResult{true, "", 6}}, {get, speakerResult{true, "1", 5}}},
		"a token that falls":       {{set, speakerResult{true, "", 4}}},
		"a lost item":              {{get, speakerResult{}}},
	} {
		var history []porcupine.Operation
		for i, e := range append([]event{{set, speakerResult{true, "", 5}}}, events...) {
			history = append(history, porcupine.Operation{Input: e.op, Call: int64(2 * i), Output: e.res, Return: int64(2*i + 1)})
		}
		if last := len(history) - 1; porcupine.CheckOperations(linearModel, history) || !porcupine.CheckOperations(linearModel, history[:last]) {
			t.Errorf("%s: the model does not reject just the last operation", name)
		}
	}
}
