package clock

import (
	"testing"
	"time"
)

// Pinned keys in memory share one series of tokens, so a long batch can use them up.
func TestLongWaitForATokenKeepsTheClock(t *testing.T) {
	var c Clock
	c.Init(nil)
	first := c.firstToken.Load()
	token := c.Token(c.Now() + 5*time.Millisecond)
	if now := c.WaitForToken(token); c.Token(now) < token || c.firstToken.Load() != first {
		t.Errorf("the tokens have run %d ahead of the clock", c.firstToken.Load()-first)
	}
}
