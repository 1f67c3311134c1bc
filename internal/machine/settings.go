package machine

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/memcas/memcas/internal/codec"
	"github.com/memcas/memcas/internal/prefix"
	"github.com/memcas/memcas/store"
)

// ErrSettings means that the budget or the prefixes do not suit the data held.
var ErrSettings = errors.New("the settings do not suit the pinned data")

// Settings decide the results of operations, so all nodes must agree on them.
type Settings struct {
	PinBytes    int64    `json:"pin_bytes"`
	MaxValue    int      `json:"max_value"`
	PinPrefixes []string `json:"pin_prefixes"` // sorted, with "pin:"
}

// String describes the settings for a message.
func (s Settings) String() string {
	return fmt.Sprintf("a budget of %d bytes, values up to %d bytes, prefixes %q", s.PinBytes, s.MaxValue, s.PinPrefixes)
}

// Equal reports whether s and other are the same.
func (s Settings) Equal(other Settings) bool {
	return s.PinBytes == other.PinBytes && s.MaxValue == other.MaxValue && slices.Equal(s.PinPrefixes, other.PinPrefixes)
}

// Pins reports whether key belongs to the machine.
func (s Settings) Pins(key []byte) bool {
	return prefix.Match(s.PinPrefixes, key) || len(s.PinPrefixes) > 0 && prefix.Has(key, store.TxnPrefix)
}

// Covers reports whether s pins every key that other does.
func (s Settings) Covers(other Settings) bool {
	return prefix.Set(s.PinPrefixes).Covers(other.PinPrefixes)
}

// encode ends a record.
func (s Settings) encode(e *codec.Encoder) {
	e.Uint(uint64(s.PinBytes))
	e.Uint(uint64(s.MaxValue))
	for _, p := range s.PinPrefixes {
		e.Text(p)
	}
}

func decodeSettings(d *codec.Decoder) Settings {
	s := Settings{PinBytes: int64(d.UpTo(math.MaxInt64)), MaxValue: int(d.UpTo(math.MaxInt))}
	for d.More() {
		s.PinPrefixes = append(s.PinPrefixes, d.Text())
	}
	return s
}

// Settings returns those that the members have agreed on.
func (m *Machine) Settings() Settings { return *m.settings.Load() }

func (m *Machine) adopt(s Settings) {
	m.replica.SetPrefixes(s.PinPrefixes)
	m.settings.Store(&s)
}

// Suits returns an [ErrSettings] if the data held cannot live under s.
func (m *Machine) Suits(s Settings) error {
	old := m.Settings()
	_, held := m.replica.Usage()
	if s.PinBytes != old.PinBytes && held > s.PinBytes {
		return fmt.Errorf("%w: it takes %d bytes, and the pinned memory is %d", ErrSettings, held, s.PinBytes)
	}
	if s.Covers(old) {
		return nil
	}
	hidden, err := s.hidesKeys(m.replica)
	if hidden {
		return fmt.Errorf("%w: it was written with the prefixes %q, and %q would hide keys; delete those first",
			ErrSettings, old.PinPrefixes, s.PinPrefixes)
	}
	return err
}

// hidesKeys reports whether the replica has a key that s does not pin.
func (s Settings) hidesKeys(r *store.Replica) (bool, error) {
	for item, err := range r.Scan(false) {
		if err != nil || !s.Pins([]byte(item.Key)) {
			return err == nil, err
		}
	}
	return false, nil
}

func (m *Machine) configure(s Settings) error {
	if err := m.Suits(s); err != nil {
		return err
	}
	// A budget that was set while running outlives restarts with the same flags.
	if s.PinBytes != m.Settings().PinBytes {
		if err := m.replica.SetLimit(s.PinBytes); err != nil {
			return err
		}
	}
	if err := m.replica.SetMaxValue(s.MaxValue); err != nil {
		return err
	}
	m.adopt(s)
	return nil
}
