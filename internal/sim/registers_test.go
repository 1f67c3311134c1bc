package sim

import (
	"slices"
	"strconv"
	"strings"

	"github.com/anishathalye/porcupine"

	"github.com/memcas/memcas/store"
)

// Registers are keys without a TTL. Their history must be linearizable.
var registerKeys = []string{"pin:a", "pin:b"}

func (w *world) randomRegisterOp() store.Op {
	op := store.Op{Key: []byte(pick(w, registerKeys...))}
	value := strconv.AppendInt(nil, int64(len(w.ledger.calls))*1000, 10)
	switch w.rng.IntN(10) {
	case 0:
		op.Kind, op.Value = store.Set, value
	case 1:
		op.Kind, op.Value = store.Add, value
	case 2:
		op.Kind, op.Value, op.Mode, op.Token = store.Set, value, store.IfToken, w.lastTokenOf(op.Key)
	case 3, 4, 5:
		op.Kind, op.Delta = store.Incr, 1
	case 6:
		op.Kind = pick(w, store.Delete, store.Get, store.Get)
	}
	return op
}

func (w *world) lastTokenOf(key []byte) uint64 {
	for _, c := range slices.Backward(w.ledger.calls) {
		if c.result.Token != 0 && string(c.op.Key) == string(key) {
			return c.result.Token
		}
	}
	return 1
}

// A register is the model of one key. Its token is zero while no client has seen it.
type register struct {
	present       bool
	number, token uint64
}

// step returns the register after a call, and whether the call's result fits.
func (r register) step(c *call) (register, bool) {
	status, next := store.OK, r
	switch {
	case !r.present && c.op.Kind != store.Add && (c.op.Kind != store.Set || c.op.Mode&store.IfToken != 0):
		status = store.NotFound
	case r.present && c.op.Kind == store.Add:
		status = store.NotStored
	case c.op.Mode&store.IfToken != 0 && c.op.Token != r.token:
		status = store.Conflict
	case c.op.Kind == store.Get:
		next.token = c.result.Token
		fits := string(c.result.Value) == strconv.FormatUint(r.number, 10) && (r.token == 0 || r.token == next.token)
		return next, fits && c.result.Status == store.OK
	case c.op.Kind == store.Delete:
		next = register{}
	case c.op.Kind == store.Incr:
		next = register{true, r.number + 1, c.result.Token}
		if c.hasOutcome() && c.result.Number != next.number {
			return r, false
		}
	default:
		number, _ := strconv.ParseUint(string(c.op.Value), 10, 64)
		next = register{true, number, c.result.Token}
	}
	return next, !c.hasOutcome() || c.result.Status == status
}

var registerModel = porcupine.Model{
	Init: func() any { return register{} },
	Step: func(state, input, _ any) (bool, any) {
		next, fits := state.(register).step(input.(*call))
		return fits, next
	},
}

// checkRegisters looks for an order of the calls that explains every result. A write
// whose client got no outcome counts if it is in the log, and ends when it was committed.
func (w *world) checkRegisters() {
	for _, key := range registerKeys {
		var history []porcupine.Operation
		for _, c := range w.ledger.calls {
			switch {
			case string(c.op.Key) != key:
			case c.hasOutcome():
				history = append(history, porcupine.Operation{Input: c, Call: c.called, Return: c.answered})
			case c.applied != 0 && !c.op.IsRead():
				history = append(history, porcupine.Operation{Input: c, Call: c.called, Return: c.applied})
			}
		}
		if !porcupine.CheckOperations(registerModel, history) {
			var lines []string
			for _, op := range history {
				lines = append(lines, op.Input.(*call).String())
			}
			w.failf("the history of %s is not linearizable:\n%s", key, strings.Join(lines, "\n"))
		}
	}
}
