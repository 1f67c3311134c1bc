package protocol

import (
	"math"
	"testing"
	"time"
)

const wireTestUnix = 1_800_000_000

func wireTestNow() time.Time { return time.Unix(wireTestUnix, 250e6) }

func TestTTLFromExpiry(t *testing.T) {
	for expiry, want := range map[int64]time.Duration{
		0:                 0,
		1:                 time.Second,
		-1:                expiredTTL,
		math.MinInt64:     expiredTTL,
		maxRelativeExpiry: 30 * 24 * time.Hour,
		PastExpiry:        expiredTTL,
		wireTestUnix:      expiredTTL,
		wireTestUnix + 1:  750 * time.Millisecond,
		3<<30 - 1:         (3<<30-1-wireTestUnix)*time.Second - 250*time.Millisecond,
		3 << 30:           expiredTTL,
		1<<32 - 1:         expiredTTL,
		1 << 32:           (1<<32-wireTestUnix)*time.Second - 250*time.Millisecond,
		math.MaxInt64:     maxTTL,
	} {
		if got := TTL(expiry, wireTestNow); got != want {
			t.Errorf("TTL(%d) = %v, want %v", expiry, got, want)
		}
	}
}

func TestExpiryFromTTL(t *testing.T) {
	for ttl, want := range map[time.Duration]int64{
		0:                         0,
		-1:                        PastExpiry,
		1:                         1,
		500 * time.Millisecond:    1,
		time.Second:               1,
		time.Second + 1:           2,
		30 * 24 * time.Hour:       maxRelativeExpiry,
		30*24*time.Hour + 1:       wireTestUnix + maxRelativeExpiry + 1,
		31*24*time.Hour + 750e6:   wireTestUnix + 31*24*60*60 + 1,
		50 * 365 * 24 * time.Hour: 1 << 32,
	} {
		if got := Expiry(ttl, wireTestNow); got != want {
			t.Errorf("Expiry(%v) = %d, want %d", ttl, got, want)
		}
	}
}
