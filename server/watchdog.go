package server

import (
	"sync/atomic"
	"time"
)

// watchInterval is how often the watchdog looks, and so how late a timeout may be.
const watchInterval = 250 * time.Millisecond

// watch closes the connections that have run out of time, until none is left
// after a shutdown. One goroutine does it for all drivers, so that no read or
// write has to set a timer.
func (s *Server) watch() {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.drained:
			return
		case <-ticker.C:
		}
		now := s.now()
		s.budget.evictStalled(now)
		s.mu.Lock()
		for c := range s.conns {
			c.checkTime(now)
		}
		s.mu.Unlock()
	}
}

func (c *conn) checkTime(now time.Duration) {
	passed := func(deadline *atomic.Int64) bool {
		d := time.Duration(deadline.Load())
		return d != 0 && d < now
	}
	switch idle := c.srv.cfg.IdleTimeout; {
	case passed(&c.loginBy):
		c.kill("it did not log in in time")
	case passed(&c.writeBy):
		c.kill("it does not read its replies")
	case idle > 0 && !c.busy.Load() && c.writeBy.Load() == 0 && now-time.Duration(c.active.Load()) > idle:
		if c.kill("it was idle") {
			c.srv.counts.idleKicks.Add(1)
		}
	}
}
