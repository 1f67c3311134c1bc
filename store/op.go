package store

import "time"

// MaxKeyLen is the length of the longest key, in bytes. A key may hold any
// bytes, but not none.
const MaxKeyLen = 250

// A Kind says what an [Op] does. The values are written to disk, so new ones
// go at the end.
type Kind uint8

const (
	// Get reads an item. With [SetTTL] it is also a touch, which keeps the token.
	Get Kind = iota
	// Set stores Value, Flags and TTL. With [IfToken] it is a compare-and-swap.
	Set
	// Add is a Set that gives [NotStored] if the key is present. It ignores [IfToken].
	Add
	// Replace is a Set that gives [NotStored] if the key is absent, or with
	// [IfToken], [NotFound].
	Replace
	// Append adds Value after the present value, and keeps the flags and the
	// deadline. It gives [NotStored] if the key is absent.
	Append
	// Prepend is like Append, but adds Value in front.
	Prepend
	// Delete removes an item.
	Delete
	// Incr adds Delta to a decimal value, and keeps the flags and the deadline.
	// Past 2^64-1 a cache key wraps, and a pinned key gives [OutOfRange].
	Incr
	// Decr is like Incr, but subtracts. Below zero a cache key stops at zero,
	// and a pinned key gives [OutOfRange].
	Decr

	// Txn runs a transaction, whose Value is in the binary form of the log. Only a
	// [Backend] meets this kind: a [Store] makes it from a Set of a key that starts
	// with [TxnPrefix], and gives [Forbidden] to a caller that uses it directly.
	Txn
	// Detach says that the client of a waiting Txn has gone. It has the same Key
	// and Request. Like Txn, it is only for a Backend.
	Detach
)

// TxnPrefix starts the key of a transaction. A Set of such a key runs the JSON in
// its value, and a Get reads the receipt.
const TxnPrefix = "memcas:txn:"

// A Mode is a set of options for an [Op]. The bits are written to disk, so new
// ones go at the end.
type Mode uint16

const (
	// IfToken makes a write give [Conflict] unless the item's token is Token.
	// On a Get it leaves the value out if the token is Token.
	IfToken Mode = 1 << iota
	// SetTTL gives the item TTL in a Get, Incr, Decr or invalidating Delete.
	SetTTL
	// Create makes an absent item, with CreateTTL. A Get
	// makes an empty one and wins it, an Append or Prepend stores Value and
	// Flags, and an Incr or Decr stores Initial without applying Delta.
	Create
	// NoValue makes a Get leave the value out.
	NoValue
	// Peek keeps a Get from counting as a use of the item.
	Peek
	// Revalidate lets a Get win the right to refresh an item that nobody has won
	// yet, if it is stale or has a deadline less than Recache away.
	Revalidate
	// Invalidate makes a Delete keep the item, marked stale, not won, and with a
	// new token. It lets a Set or Replace under IfToken succeed with a token older
	// than the item's: the item takes the value, keeps its deadline and whether it
	// was won, and is stale.
	Invalidate
	// Empty makes a Delete keep the key. It gets an empty value, the operation's
	// Flags and TTL, and a new token.
	Empty
	// SetToken gives the written item the token NewToken, unless that is zero.
	// Such a token need not rise, so a pinned key gives [Forbidden].
	SetToken
	// Oversize marks a write whose value was too large to be read. It gives
	// [TooLarge] and has the effect of any other write that does.
	Oversize
	// Details asks for TTL, PriorTTL, Idle and State in the [Result].
	Details
	// Uncounted keeps the operation out of the command counts in the statistics.
	Uncounted
	// KeepTTL makes a Set or Replace of a present key keep its deadline.
	KeepTTL
)

// An Op is one operation on one key. The store only reads it, and keeps none
// of its slices.
//
// In each TTL, zero means that the item never expires, and a negative duration
// that it has expired already.
type Op struct {
	Kind  Kind
	Mode  Mode
	Flags uint32 // opaque to the store
	Key   []byte
	Value []byte
	TTL   time.Duration
	Token uint64 // see IfToken
	Delta uint64 // see Incr

	Initial   uint64        // see Create
	CreateTTL time.Duration // see Create
	NewToken  uint64        // see SetToken
	Recache   time.Duration // see Revalidate

	Request RequestID // makes an operation on a pinned key safe to repeat
}

// IsRead reports whether op is a Get that changes no value, token or deadline, so
// that it is safe to repeat. It may still win a stale item under [Revalidate].
func (op *Op) IsRead() bool {
	return !op.alwaysWrites() && op.Mode&Create == 0 && op.Recache <= 0
}

// alwaysWrites reports whether op is a write whatever its key holds. A Get with
// [Create] or Recache writes only if the item is absent or about to expire.
func (op *Op) alwaysWrites() bool { return op.Kind != Get || op.Mode&SetTTL != 0 }

// A RequestID names one request of a client. The zero value names none.
//
// A session has one request at a time, so a client needs one session for each of
// its concurrent calls. The store keeps the last Seq and result of a session for
// 20 minutes. A request with the same Seq gets that result and runs nothing. A
// request with a lower Seq gives [Superseded].
//
// A transaction with a RequestID stores no receipt under its key. The receipt is
// the Value of its [Result].
type RequestID struct {
	Session uint64 // random, and not zero
	Seq     uint64 // rises with each new request

	// Until makes a late repeat safe. If the session is unknown and [TxnStats].Clock
	// has reached Until, the request gives Superseded. Zero sets no limit.
	Until uint64
}

// A Status is the outcome of an [Op]. Only OK and Unknown change anything, with
// one exception: a Set of a cache key without [IfToken] that gives TooLarge or
// NoMemory drops the old value, which the caller meant to replace.
type Status uint8

const (
	// OK means that the operation took effect.
	OK Status = iota
	// NotFound means that the key is absent.
	NotFound
	// NotStored means that an Add found the key, or a Replace, Append or Prepend did not.
	NotStored
	// Conflict means that the item's token is not the one given.
	Conflict
	// NotNumber means that an Incr or Decr found something other than a decimal number.
	NotNumber
	// OutOfRange means that a pinned counter would have left the range of a uint64.
	OutOfRange
	// TooLarge means that the value would exceed the limit on one value.
	TooLarge
	// NoMemory means that the write does not fit and nothing may be evicted for it.
	NoMemory
	// BadKey means that the key is empty or longer than [MaxKeyLen].
	BadKey
	// Forbidden means that the operation tried to choose a pinned key's token, or to
	// change a receipt.
	Forbidden
	// Closed means that the store is closed.
	Closed
	// Unavailable means that a pinned key's disk or quorum could not be reached,
	// and that the operation did not take effect and never will.
	Unavailable
	// Unknown means that a write to a pinned key may or may not take effect.
	Unknown
	// WrongType means that the key is a hold, a queue or a limit, which this
	// operation may not change.
	WrongType
	// Reused means that a transaction's ID is known with a different body.
	Reused
	// Superseded means that the session has a later request, or may have expired. Nothing ran.
	Superseded
	// Pending means that a Txn waits. A [Backend] gives it to the [Store], which
	// then waits for the decision, so a caller of the Store never sees it.
	Pending
	// Denied means that the batch's [Guard] does not allow the operation.
	Denied
)

// A State is a set of facts about an item.
type State uint8

const (
	// Fetched means that the item had been read since it was last written. Reads
	// of pinned keys leave no such mark.
	Fetched State = 1 << iota
	// Stale means that the item has been invalidated.
	Stale
	// Won means that this operation won the right to refresh the item.
	Won
	// Taken means that an earlier operation had won that right.
	Taken
	// Created means that this operation made the item, under [Create].
	Created
)

// A Result is the answer to an [Op]. Token, Flags and Size describe the item as
// the operation left it, if the Status is OK.
type Result struct {
	Status Status
	State  State
	Flags  uint32
	Size   int // of the value, even if that was left out
	Token  uint64
	Number uint64 // the counter after an Incr or Decr

	// Value is a Get's copy of the value, and part of the batch's Values.
	// With Unavailable and Unknown it is the reason, as text.
	Value []byte

	// TTL is the time that the item has left, and PriorTTL what it had before
	// this operation; zero means no deadline. An Add that finds the key present
	// sets them too. Idle is about how long the item had gone unused.
	TTL, PriorTTL, Idle time.Duration
}

// A Batch is a run of operations and their results. Running many operations at
// once lets the store overlap their cache misses. A batch is not a transaction:
// its operations take effect in order, each atomically by itself.
//
// The zero value is an empty batch. One that is reset and used again does not allocate.
type Batch struct {
	Ops []Op

	// Results[i] answers Ops[i]. Running a batch appends to it, starting with
	// the first operation that has no result.
	Results []Result

	// Values collects the values that are read.
	Values []byte

	// ValueLimit, if above zero, stops the run early once Values is at least
	// that long, which bounds the memory that a batch of large values needs.
	ValueLimit int

	// ReadLimit, if above zero, stops the run before a Get that would copy a
	// longer value. That Get has no effect. A [Backend] may ignore the limit.
	ReadLimit int

	// Unread is set by each run: to the length of the value at which ReadLimit
	// stopped it, or else to zero.
	Unread int

	// NoWait stops the run before an operation that would wait for a disk or
	// for other machines.
	NoWait bool

	// OnWait, if set, is called when a transaction begins to wait, on any goroutine.
	// It must not block. If it returns an error, the transaction stops waiting and
	// gives [Unavailable] with that error as the reason.
	OnWait func() error

	// User keeps receipts and sessions apart: a batch sees only those of its own user.
	User string

	// Guard, if set, limits the keys that the batch may use.
	Guard Guard

	// Origin is set by a [Backend]. It names the node at which the clients of the
	// batch's waiting transactions are connected.
	Origin uint64

	submission *submission // made when the batch first has to wait, and then reused
}

// Reset empties the batch and keeps its memory and settings.
func (b *Batch) Reset() {
	b.Ops, b.Results, b.Values = b.Ops[:0], b.Results[:0], b.Values[:0]
}
