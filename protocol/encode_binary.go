package protocol

import (
	"encoding/binary"

	"github.com/memcas/memcas/store"
)

// message returns the body that memcached sends with a status.
func (s binaryStatus) message() string {
	switch s {
	case statusNotFound:
		return "Not found"
	case statusExists:
		return "Data exists for key."
	case statusTooLarge:
		return "Too large."
	case statusInvalid:
		return "Invalid arguments"
	case statusNotStored:
		return "Not stored."
	case statusNotNumber:
		return "Non-numeric server-side value for incr or decr"
	case statusAuthError:
		return "Auth failure."
	case statusUnknownCommand:
		return "Unknown command"
	case statusNoMemory:
		return "Out of memory allocating item"
	}
	return ""
}

// appendResponse appends the header of a response whose body has the given lengths.
func appendResponse(b []byte, f *replyFormat, status binaryStatus, lengths bodyLengths, token uint64) []byte {
	b = binary.BigEndian.AppendUint64(b,
		magicResponse<<56|uint64(f.opcode)<<48|uint64(lengths.key)<<32|uint64(lengths.extras)<<24|uint64(status))
	b = binary.BigEndian.AppendUint64(b, uint64(lengths.extras+lengths.key+lengths.value)<<32|uint64(f.opaque))
	return binary.BigEndian.AppendUint64(b, token)
}

// packet appends a response that holds text.
func (o *Output) packet(f *replyFormat, status binaryStatus, key, value string) {
	b := appendResponse(o.buf, f, status, bodyLengths{key: len(key), value: len(value)}, 0)
	o.buf = append(append(b, key...), value...)
}

// binaryResult appends the response to an operation.
func (o *Output) binaryResult(f *replyFormat, op *store.Op, r *store.Result) {
	isQuiet := f.options&quiet != 0
	var key []byte
	if f.options&withKey != 0 {
		key = op.Key
	}
	switch {
	case r.Status == store.OK && op.Kind == store.Get:
		b := appendResponse(o.buf, f, statusOK, bodyLengths{flagsExtrasLen, len(key), o.valueLen(r)}, r.Token)
		b = append(binary.BigEndian.AppendUint32(b, r.Flags), key...)
		o.buf = o.withValue(b, r)
	case isQuiet && (r.Status == store.OK || r.Status == store.NotFound && op.Kind == store.Get):
	case r.Status == store.NotFound && key != nil:
		o.buf = append(appendResponse(o.buf, f, statusNotFound, bodyLengths{key: len(key)}, 0), key...)
	case r.Status != store.OK:
		status, message := binaryFailure(op, r)
		o.packet(f, status, "", message)
	case op.Kind == store.Incr || op.Kind == store.Decr:
		b := appendResponse(o.buf, f, statusOK, bodyLengths{value: counterLen}, r.Token)
		o.buf = binary.BigEndian.AppendUint64(b, r.Number)
	case op.Kind == store.Delete:
		o.buf = appendResponse(o.buf, f, statusOK, bodyLengths{}, 0)
	default:
		o.buf = appendResponse(o.buf, f, statusOK, bodyLengths{}, r.Token)
	}
}

func binaryFailure(op *store.Op, r *store.Result) (status binaryStatus, message string) {
	switch {
	case r.Status == store.NotFound, r.Status == store.NotStored && op.Kind == store.Replace:
		status = statusNotFound
	case r.Status == store.Conflict, r.Status == store.NotStored && op.Kind == store.Add:
		status = statusExists
	case r.Status == store.NotStored, r.Status == store.OutOfRange:
		status = statusNotStored
	case r.Status == store.NotNumber:
		status = statusNotNumber
	case r.Status == store.TooLarge:
		status = statusTooLarge
	case r.Status == store.NoMemory:
		status = statusNoMemory
	case r.Status == store.WrongType:
		return statusInvalid, reasonWrongType
	case r.Status == store.Denied:
		return statusDenied, reasonDenied
	case r.Status == store.Reused:
		return statusInvalid, reasonReused
	case r.Status == store.Closed:
		return statusNotApplied, reasonClosed
	case r.Status == store.Unavailable:
		return statusNotApplied, string(r.Value)
	case r.Status == store.Unknown:
		return statusOutcomeUnknown, string(r.Value)
	default:
		status = statusInvalid
	}
	return status, status.message()
}
