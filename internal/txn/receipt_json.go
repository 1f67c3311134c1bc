package txn

import (
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"
)

// Busy is what the key of an unknown transaction holds while the budget for
// receipts is full. It is no receipt.
const Busy = `{"retry":true,"reason":"busy"}`

// ErrBusy is what [ParseReceipt] gives for [Busy].
var ErrBusy = errors.New("the server has no room for more receipts")

// maxEscapedReceipt is the length of JSON after which a receipt gives binary-looking
// values in base64, even if they are UTF-8. A zero byte takes six in a JSON string, so
// without this a receipt could have 6 MiB.
const maxEscapedReceipt = 256 << 10

// AppendJSON appends the receipt as JSON.
func (r *Receipt) AppendJSON(dst []byte) []byte {
	limit := len(dst) + maxEscapedReceipt
	dst = appendBool(append(dst, '{'), "ok", r.Reason == OK)
	switch r.Reason {
	case OK:
		dst = append(appendName(dst, "results"), '[')
		for i := range r.Results {
			dst = r.Results[i].appendJSON(appendComma(dst), limit)
		}
		dst = append(dst, ']')
	case Invalid:
		dst = appendString(dst, "reason", r.Reason.String())
		dst = appendString(dst, "error", r.Error)
	default:
		dst = appendInteger(dst, "step", uint64(r.Step))
		dst = appendString(dst, "reason", r.Reason.String())
	}
	if r.Reason == Limited {
		dst = appendSeconds(dst, "retry_after", r.RetryAfter)
	}
	return append(dst, '}')
}

// appendValue lets escapes double a value, or else fill dst up to limit.
func appendValue(dst, value []byte, limit int) []byte {
	return appendBytes(dst, "value", value, max(len(value), limit-len(dst)-len(value)))
}

func (res *Result) appendJSON(dst []byte, limit int) []byte {
	dst = append(dst, '{')
	switch res.Op {
	case Get:
		dst = appendBool(dst, "found", res.Found)
		if res.Found {
			dst = appendValue(dst, res.Value, limit)
			dst = appendInteger(dst, "flags", uint64(res.Flags))
			dst = appendSeconds(dst, "ttl", res.TTL)
		}
	case Incr, Decr, Hold:
		dst = appendInteger(dst, "number", res.Number)
	case Put:
		dst = appendInteger(dst, "id", res.ID)
	case Take:
		dst = append(appendName(dst, "messages"), '[')
		for _, m := range res.Messages {
			dst = appendInteger(append(appendComma(dst), '{'), "id", m.ID)
			dst = appendValue(dst, m.Value, limit)
			dst = append(appendInteger(dst, "deliveries", m.Deliveries), '}')
		}
		dst = append(dst, ']')
	}
	if res.hasToken() {
		dst = appendInteger(dst, "token", res.Token)
	}
	return append(dst, '}')
}

// resultJSON is a result or a message, as it is read.
type resultJSON struct {
	Found      bool         `json:"found"`
	Value      text         `json:"value"`
	Base64     []byte       `json:"value_base64"`
	Flags      uint32       `json:"flags"`
	TTL        float64      `json:"ttl"`
	Token      uint64       `json:"token"`
	Number     uint64       `json:"number"`
	ID         uint64       `json:"id"`
	Deliveries uint64       `json:"deliveries"`
	Messages   []resultJSON `json:"messages"`
}

// text is bytes that JSON holds as a string, and not in base64.
type text []byte

func (t *text) UnmarshalText(b []byte) error {
	*t = append(text{}, b...)
	return nil
}

func (j *resultJSON) value() []byte {
	if j.Base64 != nil {
		return j.Base64
	}
	return j.Value
}

// ParseReceipt reads a JSON receipt. It ignores fields that it does not know. The
// result shares no memory with b.
func ParseReceipt(b []byte) (*Receipt, error) {
	var j struct {
		OK         *bool        `json:"ok"`
		Retry      bool         `json:"retry"`
		Results    []resultJSON `json:"results"`
		Step       int          `json:"step"`
		Reason     string       `json:"reason"`
		Error      string       `json:"error"`
		RetryAfter float64      `json:"retry_after"`
	}
	err := json.Unmarshal(b, &j)
	switch {
	case err == nil && j.OK == nil && j.Retry:
		return nil, ErrBusy
	case err != nil || j.OK == nil:
		return nil, fmt.Errorf("%.40q is not a receipt", b)
	case !*j.OK:
		reason := slices.Index(reasonNames, j.Reason)
		if reason <= int(OK) {
			return nil, fmt.Errorf("the transaction failed for the unknown reason %.40q", j.Reason)
		}
		return &Receipt{Reason: Reason(reason), Step: j.Step, Error: j.Error, RetryAfter: fromSeconds(j.RetryAfter)}, nil
	}
	r := &Receipt{Results: make([]Result, len(j.Results))}
	for i, res := range j.Results {
		r.Results[i] = Result{
			Found: res.Found, Value: res.value(), Flags: res.Flags, TTL: fromSeconds(res.TTL),
			Token: res.Token, Number: res.Number, ID: res.ID,
		}
		for _, m := range res.Messages {
			r.Results[i].Messages = append(r.Results[i].Messages, Message{m.ID, m.value(), m.Deliveries})
		}
	}
	return r, nil
}
