package index

import (
	"encoding/binary"
	"math/bits"

	"github.com/memcas/memcas/store/internal/pagepool"
)

// A Hash of a key is cut into independent parts, each of which makes one choice.
type Hash uint64

// Tag is the byte by which a bucket tells its keys apart. It is never 0.
func (h Hash) Tag() byte { return max(byte(h), 1) }

// FirstBucket is the bucket of its leaf in which a key usually is.
func (h Hash) FirstBucket() uint8 { return uint8(h >> 8) }

// SecondBucket is the only other bucket in which the key can be.
func (h Hash) SecondBucket() uint8 { return otherBucket(h.FirstBucket(), h.Tag()) }

// Shard is 16 bits that the index does not use, so that they can choose among indexes.
func (h Hash) Shard() int { return int(uint16(h >> 16)) }

// Position chooses the leaf. It also orders the keys for a scan.
func (h Hash) Position() uint32 { return uint32(h >> 32) }

// otherBucket gives either of a tag's two buckets from the other one, so that an
// entry can move between them without a look at its key. The result is never i.
func otherBucket(i uint8, tag byte) uint8 { return i ^ tag }

// A Bucket is one cache line: 12 tags (0 for a free slot), 4 ghosts, and 12
// addresses. A ghost is the tag of a key that was evicted lately.
type Bucket [bucketSize]byte

const (
	bucketSize  = 64
	bucketSlots = 12
	ghostsAt    = bucketSlots
	addressesAt = 16

	leafBuckets = pagepool.PageSize / bucketSize

	// LeafSlots is the number of entries that fit in one page.
	LeafSlots = leafBuckets * bucketSlots
)

var le = binary.LittleEndian

// BucketOffset returns where a bucket starts in its leaf's page.
func BucketOffset(i uint8) int { return int(i) * bucketSize }

// BucketAt returns a bucket of a leaf's page, which must not be nil.
func BucketAt(leaf *pagepool.Page, i uint8) *Bucket { return (*Bucket)(leaf.From(BucketOffset(i))) }

// Slots is a set of a bucket's slots. Slot i is bit 8i for the first eight, and
// bit 8(i-8)+4 for the others. Match gets this layout cheaply, by comparing two words.
type Slots uint64

// First returns one slot of a set that is not empty.
func (s Slots) First() int {
	bit := bits.TrailingZeros64(uint64(s))
	return bit>>3 | bit&4<<1
}

// Rest returns the set without First.
func (s Slots) Rest() Slots { return s & (s - 1) }

// equalBytes sets the top bit of each byte of word that equals b.
func equalBytes(word uint64, b byte) uint64 {
	const ones, low7 = 0x0101010101010101, 0x7f7f7f7f7f7f7f7f
	x := word ^ ones*uint64(b)
	return ^(x&low7 + low7 | x | low7)
}

// Match returns the slots that have this tag.
func (b *Bucket) Match(tag byte) Slots {
	return Slots(equalBytes(le.Uint64(b[:]), tag)>>7 | uint64(uint32(equalBytes(le.Uint64(b[8:]), tag))>>3))
}

// Address returns the address in a slot.
func (b *Bucket) Address(slot int) uint32 { return le.Uint32(b[addressesAt+4*slot:]) }

func (b *Bucket) taken() Slots {
	const all = 0x0101010101010101 | 0x10101010
	return b.Match(0) ^ all
}

func (b *Bucket) set(slot int, tag byte, addr uint32) {
	b[slot] = tag
	le.PutUint32(b[addressesAt+4*slot:], addr)
}

// add fills a free slot, and reports whether there was one.
func (b *Bucket) add(tag byte, addr uint32) bool {
	free := b.Match(0)
	if free != 0 {
		b.set(free.First(), tag, addr)
	}
	return free != 0
}

// addGhost remembers tag in place of the oldest ghost.
func (b *Bucket) addGhost(tag byte) {
	le.PutUint32(b[ghostsAt:], le.Uint32(b[ghostsAt:])<<8|uint32(tag))
}

func (b *Bucket) hasGhost(tag byte) bool {
	return equalBytes(uint64(le.Uint32(b[ghostsAt:])), tag) != 0
}
