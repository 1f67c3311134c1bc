package driver

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestRoundLastsUntilItsFirstOperation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		round := Round{Duration: 20 * time.Millisecond, Timeout: time.Minute}
		result, err := round.RunGoroutines(t.Context(), 1, func(context.Context, int) (Counts, error) {
			time.Sleep(time.Second)
			return Counts{Ops: 1}, nil
		})
		if err != nil || result.Throughput < 0.99 || result.Throughput > 1 {
			t.Errorf("got %+v and %v, want one operation a second", result, err)
		}
	})
}
