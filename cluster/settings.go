package cluster

import (
	"fmt"
	"math"
	"slices"
)

// Settings are the parts of a [Config] on which all nodes must agree, since they
// decide the results of operations.
type Settings struct {
	PinBytes    int64    `json:"pin_bytes"`
	MaxValue    int      `json:"max_value"`
	PinPrefixes []string `json:"pin_prefixes"` // sorted, with "pin:"
}

// String describes the settings for a message.
func (s Settings) String() string {
	return fmt.Sprintf("a budget of %d bytes, values up to %d bytes, prefixes %q", s.PinBytes, s.MaxValue, s.PinPrefixes)
}

func (s Settings) equal(t Settings) bool {
	return s.PinBytes == t.PinBytes && s.MaxValue == t.MaxValue && slices.Equal(s.PinPrefixes, t.PinPrefixes)
}

func (s Settings) pins(key []byte) bool {
	return slices.ContainsFunc(s.PinPrefixes, func(p string) bool {
		return len(key) >= len(p) && string(key[:len(p)]) == p
	})
}

// covers reports whether s pins every key that t does.
func (s Settings) covers(t Settings) bool {
	return !slices.ContainsFunc(t.PinPrefixes, func(p string) bool { return !s.pins([]byte(p)) })
}

func (s Settings) command() command {
	e := encoder{cmdConfigure}
	e.settings(s)
	return command(e)
}

// settings ends a record.
func (e *encoder) settings(s Settings) {
	e.uint(uint64(s.PinBytes))
	e.uint(uint64(s.MaxValue))
	for _, p := range s.PinPrefixes {
		e.bytes([]byte(p))
	}
}

func (d *decoder) settings() Settings {
	s := Settings{PinBytes: int64(d.upTo(math.MaxInt64)), MaxValue: int(d.upTo(math.MaxInt))}
	for _, p := range d.list() {
		s.PinPrefixes = append(s.PinPrefixes, string(p))
	}
	return s
}

// settings returns those in the log, which are zero until a leader has put its own there.
func (m *machine) settings() Settings { return *m.agreed.Load() }

// suits reports why the data held cannot live under s.
func (m *machine) suits(s Settings) error {
	old := m.settings()
	if held := m.replica.Stats().Bytes; s.PinBytes != old.PinBytes && held > s.PinBytes {
		return fmt.Errorf("%w: it takes %d bytes, and the pinned memory is %d", ErrSettings, held, s.PinBytes)
	}
	if s.covers(old) {
		return nil
	}
	for item, err := range m.replica.Scan(false) {
		if err != nil {
			return err
		}
		if !s.pins([]byte(item.Key)) {
			return fmt.Errorf("%w: it was written with the prefixes %q, and %q would hide keys; delete those first",
				ErrSettings, old.PinPrefixes, s.PinPrefixes)
		}
	}
	return nil
}

func (m *machine) configure(s Settings) error {
	if err := m.suits(s); err != nil {
		return err
	}
	// A budget that was set while running outlives restarts with the same flags.
	if s.PinBytes != m.settings().PinBytes {
		if err := m.replica.SetLimit(s.PinBytes); err != nil {
			return err
		}
	}
	if err := m.replica.SetMaxValue(s.MaxValue); err != nil {
		return err
	}
	m.agreed.Store(&s)
	return nil
}
