package store

// A table that may not evict is full when the charges of its items reach its
// budget. Charges follow from keys and values alone, not from layout, so that
// replicas decide alike and any write that does not grow an item succeeds.
const (
	itemCharge = 32 // for the header and the index entry

	// minValueCharge is the room for any 64-bit number, so that a counter can always change.
	minValueCharge = 21
)

func chargeFor(keyLen, valueLen int) int64 {
	return int64(itemCharge + keyLen + max(valueLen, minValueCharge))
}

func (it item) charge() int64 { return chargeFor(len(it.key()), it.valueLen()) }

// refund gives back n, if that is above zero. It comes after the memory has been
// freed, since another writer may use the room at once.
func (s *shard) refund(n int64) {
	if n > 0 && !s.table.evicts {
		s.charge(-n)
	}
}

// setExtra says how many bytes that are kept outside the table count toward its
// budget. It does not test whether they fit.
func (t *table) setExtra(n int64) { t.charged.Add(n - t.extra.Swap(n)) }

// tryCharge counts n bytes toward the budget, unless they do not fit. A negative n
// gives bytes back.
func (t *table) tryCharge(n int64) bool {
	for {
		held := t.charged.Load()
		if n > 0 && held+n > t.budget.Load() {
			return false
		}
		if t.charged.CompareAndSwap(held, held+n) {
			return true
		}
	}
}

// charge adds n to what the table holds, unless that would grow it beyond its budget.
func (s *shard) charge(n int64) bool {
	if n != 0 && !s.table.tryCharge(n) {
		return false
	}
	s.charged += n
	return true
}
