package store

import "time"

const (
	janitorPeriod = 100 * time.Millisecond

	// janitorPages bounds the pages that a table has swept in one period.
	janitorPages = 2048

	// janitorStint is how long it works at a stretch.
	janitorStint = 150 * time.Microsecond

	// The warning about the pinned budget comes at warnPercent, and again only
	// after use has been below calmPercent.
	warnPercent = 80
	calmPercent = 70
)

// keepHouse reclaims expired items and watches the pinned budget until the store closes.
func (s *Store) keepHouse() {
	ticker := time.NewTicker(janitorPeriod)
	defer ticker.Stop()
	for warned := false; ; {
		select {
		case <-s.stop:
			return
		case <-ticker.C:
		}
		s.cache.sweep(s.cache.now(), janitorPages/len(s.cache.shards), pacer(janitorStint))
		if s.local != nil {
			s.local.tick() // its own timer cannot follow a test's clock
		}
		switch st := s.pinned.Stats(); {
		case st.Bytes*100 <= st.Limit*calmPercent:
			warned = false
		case st.Bytes*100 >= st.Limit*warnPercent && !warned:
			warned = true
			s.logger.Warn("pinned keys are near their budget; writes that grow them beyond it will be refused",
				"bytes", st.Bytes, "budget", st.Limit)
		}
	}
}

// pacer returns a function that sleeps after each stint. Yielding to other
// goroutines is not enough: a thread that the kernel has woken for a request
// would still wait out this thread's time slice, which is milliseconds.
func pacer(stint time.Duration) func() {
	began := time.Now()
	return func() {
		if time.Since(began) > stint {
			time.Sleep(janitorStint)
			began = time.Now()
		}
	}
}
