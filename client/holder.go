package client

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
)

// A Holder describes who has a lease. The zero value means nobody.
type Holder struct {
	ID    string // random, and different for each lease
	Name  string // the holder's [Options.Name]
	Fence uint64 // see [Lease.Fence]
}

func (c *core) newHolder() Holder { return Holder{ID: rand.Text(), Name: c.opts.Name} }

const leaseWord = "lease"

// value is what a lease's key holds. The write that wins the key cannot know its
// own token, so it has the fence 0, which stands for the item's token. The
// width is fixed because a full server would refuse a renewal that grew.
func (h Holder) value() []byte {
	return fmt.Appendf(nil, "%s %s %016d %s", leaseWord, h.ID, h.Fence, h.Name)
}

// Holder reads an item as a lease. If this package did not write it, ok is
// false, and the holder has the whole value as its ID and the token as its fence.
func (it Item) Holder() (h Holder, ok bool) {
	h = Holder{ID: string(it.Value), Fence: it.Token}
	words := strings.SplitN(h.ID, " ", 4)
	if len(words) < 4 || words[0] != leaseWord {
		return h, false
	}
	fence, err := strconv.ParseUint(words[2], 10, 64)
	if err != nil {
		return h, false
	}
	if fence == 0 {
		fence = it.Token
	}
	return Holder{ID: words[1], Name: words[3], Fence: fence}, true
}
