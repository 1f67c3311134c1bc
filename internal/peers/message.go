package peers

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/memcas/memcas/internal/codec"
)

const maxJSONBytes = 256 << 10

// ErrVersion means that the other end speaks another version of this protocol.
var ErrVersion = errors.New("the two ends run releases of memcas that cannot work together")

// Send writes a message as one frame of JSON.
func Send[M any](w io.Writer, message M) error {
	payload, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return codec.WriteFrame(w, payload)
}

// Receive reads one message that [Send] wrote, and nothing after it.
func Receive[M any](r io.Reader) (message M, err error) {
	version, payload, err := codec.ReadFrame(io.LimitReader(r, maxJSONBytes))
	switch {
	case version != 0 && version != codec.Format:
		return message, fmt.Errorf("%w: formats %d and %d; finish the upgrade", ErrVersion, min(version, codec.Format), max(version, codec.Format))
	case errors.Is(err, codec.ErrDamaged):
		// No stored data is at fault, so this must not be reported as damage.
		return message, errors.New("the connection ended without a valid message")
	case err != nil:
		return message, err
	}
	err = json.Unmarshal(payload, &message)
	return message, err
}
