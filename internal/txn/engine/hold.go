package engine

import "github.com/memcas/memcas/internal/txn"

func (d *draft) hold(s *slot, step *txn.Step, res *txn.Result) txn.Reason {
	left, reason := d.available(s, step)
	if reason != txn.OK {
		return reason
	}
	by, as := step.Amount(), d.slot(step.As)
	if !d.canAdd(as) {
		return d.lack(as, txn.Add, txn.Exists)
	}
	d.noteFree(as)
	if by > left || d.mustYield(s, txn.Hold, left-by) {
		return d.lack(s, txn.Hold, txn.OutOfRange)
	}
	d.noteFit(s, step)

	if step.Gives(txn.Of) {
		if !s.exists() {
			d.create(s, &object{kind: Semaphore})
			s.state.amount = step.Of
		}
		d.markChanged(s)
		s.state.total += by
	} else {
		if s.object == nil {
			d.create(s, &object{kind: counterLink})
		}
		d.setNumber(s, left-by)
	}
	s.state.members++

	d.create(as, &object{kind: Hold, holder: string(step.Holder), source: s.object})
	d.markChanged(as)
	as.state.amount, as.state.deadline = by, d.deadline(step.TTL)
	res.Number, res.Token = left-by, as.state.token
	return txn.OK
}

// available returns how much a hold could take from its key.
func (d *draft) available(s *slot, step *txn.Step) (uint64, txn.Reason) {
	if step.Gives(txn.Of) {
		switch {
		case !s.isAbsentOr(Semaphore):
			return 0, txn.WrongType
		case s.exists() && s.state.amount != step.Of:
			return 0, txn.Conflict
		case step.Amount() > step.Of: // it never fits, so it must not make others wait
			return 0, txn.OutOfRange
		}
		return step.Of - s.state.total, txn.OK
	}
	switch {
	case s.object.visible():
		return 0, txn.WrongType
	case !s.hasItem:
		return 0, d.lack(s, txn.Hold, txn.NotFound)
	}
	n, ok := d.number(s)
	if !ok {
		return 0, txn.NotNumber
	}
	return n, txn.OK
}

func (d *draft) confirm(s *slot, step *txn.Step) txn.Reason {
	if !s.isAbsentOr(Hold) {
		return txn.WrongType
	}
	if reason := d.require(s, step); reason != txn.OK {
		return reason
	}
	d.release(s, false)
	d.setObject(s, nil)
	return txn.OK
}

// release takes a hold off its source, unless a refund has done that already.
func (d *draft) release(hold *slot, giveBack bool) {
	source := hold.object.source
	if source == nil {
		return
	}
	s := d.slotOf(source)
	if s.object == source && hold.state.deadline > s.state.countedAt {
		d.endHolds(s, 1, hold.state.amount, giveBack)
	}
}

// endHolds takes holds off the source in s. With giveBack, a counter gets
// their amount back. A semaphore always does, because it only counts the present holds.
func (d *draft) endHolds(s *slot, holds, amount uint64, giveBack bool) {
	s.state.members -= holds
	s.dirty = true
	if s.object.kind == Semaphore {
		s.state.total -= amount
		d.markChanged(s)
	} else if giveBack && s.hasItem {
		n, _ := d.number(s) // it is a number, since any other write would have removed the link
		d.setNumber(s, saturatingAdd(n, amount))
	}
	if s.state.members == 0 {
		d.setObject(s, nil)
	}
}
