package store

import "time"

const (
	janitorPeriod = 100 * time.Millisecond

	// janitorPages is the most pages that are swept in one period.
	janitorPages = 2048

	// janitorTimeSlice is how long the janitor works between two pauses.
	janitorTimeSlice = 150 * time.Microsecond

	// The warning about the pinned budget comes at warnPercent, and again only
	// after use has been below rearmPercent.
	warnPercent  = 80
	rearmPercent = 70
)

// A janitor does a store's periodic work, and remembers what it has reported.
type janitor struct {
	*Store
	onFailure func(error)

	reportedBudget, reportedRefusal, reportedFailure bool
}

// runJanitor drops expired items and reports trouble until the store closes.
func (s *Store) runJanitor(onFailure func(error)) {
	j := janitor{Store: s, onFailure: onFailure}
	ticker := time.NewTicker(janitorPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-s.life.Done():
			return
		case <-ticker.C:
		}
		s.cache.sweep(s.cache.now(), janitorPages/len(s.cache.shards), pacer(janitorTimeSlice))
		if s.local != nil {
			s.local.tick() // its own timer cannot follow a test's clock
		}
		j.watchBudget()
		j.watchRefusal()
		j.watchFailure()
	}
}

func (j *janitor) watchBudget() {
	switch st := j.pinned.Stats(); {
	case st.Bytes*100 <= st.Limit*rearmPercent:
		j.reportedBudget = false
	case st.Bytes*100 >= st.Limit*warnPercent && !j.reportedBudget:
		j.reportedBudget = true
		j.logger.Warn("pinned keys are near their budget; writes that grow them beyond it will be refused",
			"bytes", st.Bytes, "budget", st.Limit)
	}
}

func (j *janitor) watchRefusal() {
	err := j.cache.pool.Refusal()
	if err != nil && !j.reportedRefusal {
		j.logger.Warn("the cache counts as full below its limit", "limit", j.cache.limit.Load(), "error", err)
	}
	j.reportedRefusal = err != nil
}

func (j *janitor) watchFailure() {
	err := j.cache.err()
	if err == nil && j.local != nil {
		err = j.local.Err()
	}
	if err == nil || j.reportedFailure {
		return
	}
	j.reportedFailure = true
	j.logger.Error("the store has stopped serving", "error", err)
	if j.onFailure != nil {
		j.onFailure(err)
	}
}

// pacer returns a function that sleeps whenever the caller has worked for timeSlice.
// Yielding to other goroutines is not enough: a thread that the kernel has woken for
// a request would still wait until this thread is preempted, which takes milliseconds.
func pacer(timeSlice time.Duration) func() {
	began := time.Now()
	return func() {
		if time.Since(began) > timeSlice {
			time.Sleep(janitorTimeSlice)
			began = time.Now()
		}
	}
}
