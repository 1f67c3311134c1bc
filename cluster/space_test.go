package cluster

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/storage"
	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/store"
)

// A session ends its wait by a transaction without steps, which must work on a full disk too.
func TestWhichTransactionsOnlyCount(t *testing.T) {
	for body, counts := range map[string]bool{
		`{"steps": []}`: false,
		`{"steps": [{"op": "incr", "key": "pin:a"}, {"op": "decr", "key": "pin:b"}]}`:   true,
		`{"steps": [{"op": "incr", "key": "pin:a"}, {"op": "delete", "key": "pin:b"}]}`: false,
	} {
		form, _ := txn.Compile(nil, []byte(body), 0)
		if onlyCounts(store.Op{Kind: store.Txn, Value: form}) != counts {
			t.Errorf("onlyCounts(%s) is not %v", body, counts)
		}
	}
}

// Receipts can outgrow the room for a snapshot. Nothing then frees the log until they expire.
func TestReceiptsLeaveTheLastOfTheLogToDeletes(t *testing.T) {
	volume := smallVolume(t, 48)
	n := open(t, Config{Dir: filepath.Join(volume, "data")})
	value := strings.Repeat("v", 100<<10)
	want(t, n, set("pin:a", value), store.OK)
	testbed.Eventually(t, "the reserve", func() bool { return n.group.Load().folder.Usage().Reserved > 0 })
	testbed.FillVolume(t, volume, 0)

	// It adds no data, but the value goes into the log and into the receipt.
	body := fmt.Sprintf(`{"steps": [{"op": "check", "key": "pin:a", "value": %q}, {"op": "get", "key": "pin:a"}]}`, value)
	var r store.Result
	for id := 0; r.Status == store.OK; id++ {
		r = do(n, transaction(id, body))
		time.Sleep(pollInterval) // The node measures its room in the background.
	}
	if r.Status != store.Unavailable || !strings.Contains(string(r.Value), storage.ErrNearlyFull.Error()) {
		t.Fatalf("the last transaction gave %v (%s)", r.Status, r.Value)
	}
	want(t, n, del("pin:a"), store.OK)
}
