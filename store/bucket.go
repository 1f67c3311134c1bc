package store

import "math/bits"

// A hash of a key is cut into independent parts, each of which makes one choice.
type hash uint64

func (h hash) tag() byte          { return max(byte(h), 1) }
func (h hash) bucket() uint8      { return uint8(h >> 8) }
func (h hash) otherBucket() uint8 { return otherBucket(h.bucket(), h.tag()) }
func (h hash) shard() int         { return int(uint16(h >> 16)) }
func (h hash) position() uint32   { return uint32(h >> 32) }

// A bucket is one cache line of the index: 12 tags (0 for a free slot), 4
// ghosts, and 12 addresses. A ghost is the tag of a key that was evicted lately.
type bucket [bucketSize]byte

const (
	bucketSize  = 64
	bucketSlots = 12
	ghostsAt    = bucketSlots
	addressesAt = 16

	leafBuckets = pageSize / bucketSize
	leafSlots   = leafBuckets * bucketSlots
)

// slots is a set of a bucket's slots. Slot i is bit 8i for the first eight, and
// bit 8(i-8)+4 for the others, which is how two word comparisons leave them.
type slots uint64

func (s slots) first() int {
	bit := bits.TrailingZeros64(uint64(s))
	return bit>>3 | bit&4<<1
}

func (s slots) rest() slots { return s & (s - 1) }

// equalBytes sets the top bit of each byte of word that equals b.
func equalBytes(word uint64, b byte) uint64 {
	const ones, low7 = 0x0101010101010101, 0x7f7f7f7f7f7f7f7f
	x := word ^ ones*uint64(b)
	return ^(x&low7 + low7 | x | low7)
}

func (b *bucket) match(tag byte) slots {
	return slots(equalBytes(le.Uint64(b[:]), tag)>>7 | uint64(uint32(equalBytes(le.Uint64(b[8:]), tag))>>3))
}

func (b *bucket) taken() slots {
	const all = 0x0101010101010101 | 0x10101010
	return b.match(0) ^ all
}

func (b *bucket) address(slot int) address { return address(le.Uint32(b[addressesAt+4*slot:])) }

func (b *bucket) set(slot int, tag byte, addr address) {
	b[slot] = tag
	le.PutUint32(b[addressesAt+4*slot:], uint32(addr))
}

// add fills a free slot, if there is one.
func (b *bucket) add(tag byte, addr address) bool {
	free := b.match(0)
	if free != 0 {
		b.set(free.first(), tag, addr)
	}
	return free != 0
}

// addGhost remembers tag in place of the oldest ghost.
func (b *bucket) addGhost(tag byte) {
	le.PutUint32(b[ghostsAt:], le.Uint32(b[ghostsAt:])<<8|uint32(tag))
}

func (b *bucket) hasGhost(tag byte) bool {
	return equalBytes(uint64(le.Uint32(b[ghostsAt:])), tag) != 0
}

// otherBucket gives either of a tag's two buckets from the other one, so that
// an entry can change sides without a look at its key.
func otherBucket(i uint8, tag byte) uint8 {
	return i ^ tag // never i, since no tag is 0
}
