package protocol

import "time"

// The layout of a binary packet's header. Numbers are big-endian, and the body
// that follows holds the extras, the key and the value, in that order.
const (
	magicRequest  = 0x80
	magicResponse = 0x81

	headerLen = 24

	offMagic     = 0  // 1 byte
	offOpcode    = 1  // 1 byte
	offKeyLen    = 2  // 2 bytes
	offExtrasLen = 4  // 1 byte
	offDataType  = 5  // 1 byte, always zero
	offStatus    = 6  // 2 bytes, unused in a request
	offBodyLen   = 8  // 4 bytes
	offOpaque    = 12 // 4 bytes, echoed in the response
	offToken     = 16 // 8 bytes
)

// The lengths of a binary packet's extras.
const (
	flagsExtrasLen   = 4  // the response to a get: flags
	expiryExtrasLen  = 4  // touch, gat and flush: expiry
	storeExtrasLen   = 8  // set, add and replace: flags, expiry
	counterExtrasLen = 20 // increment and decrement: delta, initial value, expiry

	// counterLen is the length of the value that answers an increment or decrement.
	counterLen = 8

	// noCreateExpiry, as a counter's expiry, asks that an absent key stay absent.
	noCreateExpiry = 0xffffffff
)

// An opcode names a binary command. A quiet form, ending in Q, leaves out the
// usual response: a read's miss or a write's success. A form with K returns the key.
type opcode uint8

const (
	opGet        opcode = 0x00
	opSet        opcode = 0x01
	opAdd        opcode = 0x02
	opReplace    opcode = 0x03
	opDelete     opcode = 0x04
	opIncrement  opcode = 0x05
	opDecrement  opcode = 0x06
	opQuit       opcode = 0x07
	opFlush      opcode = 0x08
	opGetQ       opcode = 0x09
	opNoop       opcode = 0x0a
	opVersion    opcode = 0x0b
	opGetK       opcode = 0x0c
	opGetKQ      opcode = 0x0d
	opAppend     opcode = 0x0e
	opPrepend    opcode = 0x0f
	opStat       opcode = 0x10
	opSetQ       opcode = 0x11
	opAddQ       opcode = 0x12
	opReplaceQ   opcode = 0x13
	opDeleteQ    opcode = 0x14
	opIncrementQ opcode = 0x15
	opDecrementQ opcode = 0x16
	opQuitQ      opcode = 0x17
	opFlushQ     opcode = 0x18
	opAppendQ    opcode = 0x19
	opPrependQ   opcode = 0x1a
	opTouch      opcode = 0x1c
	opGAT        opcode = 0x1d
	opGATQ       opcode = 0x1e
	opSASLList   opcode = 0x20
	opSASLAuth   opcode = 0x21
	opSASLStep   opcode = 0x22
	opGATK       opcode = 0x23
	opGATKQ      opcode = 0x24
)

// A binaryStatus is the outcome in a binary response.
type binaryStatus uint16

const (
	statusOK             binaryStatus = 0x00
	statusNotFound       binaryStatus = 0x01
	statusExists         binaryStatus = 0x02
	statusTooLarge       binaryStatus = 0x03
	statusInvalid        binaryStatus = 0x04
	statusNotStored      binaryStatus = 0x05
	statusNotNumber      binaryStatus = 0x06
	statusAuthError      binaryStatus = 0x20
	statusUnknownCommand binaryStatus = 0x81
	statusNoMemory       binaryStatus = 0x82
	statusDenied         binaryStatus = 0x83 // "not supported" to other clients; spymemcached hangs up on 0x20 and 0x24
	statusOutcomeUnknown binaryStatus = 0x84 // "internal error" to other clients
	statusNotApplied     binaryStatus = 0x86 // "temporary failure" to other clients
)

// ProbeKey is a cache key that every user may read. A client can use it to see
// whether a server answers.
const ProbeKey = "memcas:probe"

// saslPlain is the one SASL mechanism.
const saslPlain = "PLAIN"

// crlf ends every text line and value. No constant below includes it.
const crlf = "\r\n"

// The first words of replies to classic text commands.
const (
	wordValue       = "VALUE"
	wordEnd         = "END"
	wordReset       = "RESET"
	wordStored      = "STORED"
	wordNotStored   = "NOT_STORED"
	wordExists      = "EXISTS"
	wordNotFound    = "NOT_FOUND"
	wordDeleted     = "DELETED"
	wordTouched     = "TOUCHED"
	wordOK          = "OK"
	wordStat        = "STAT"
	wordVersion     = "VERSION"
	wordError       = "ERROR"
	wordClientError = "CLIENT_ERROR"
	wordServerError = "SERVER_ERROR"
)

// The first words of replies to meta commands.
const (
	metaValue     = "VA"
	metaDone      = "HD"
	metaMiss      = "EN"
	metaNotStored = "NS"
	metaExists    = "EX"
	metaNotFound  = "NF"
	metaNoop      = "MN"
)

// Error lines that clients match literally.
const (
	lineTooLarge       = wordServerError + " object too large for cache"
	lineNoMemory       = prefixNoMemory + " storing object"
	lineNotNumber      = wordClientError + " cannot increment or decrement non-numeric value"
	lineBadFormat      = wordClientError + " bad command line format"
	lineTooManyWaiters = wordServerError + " too many waiters"
	lineWrongType      = wordClientError + " " + reasonWrongType
	lineReused         = wordClientError + " " + reasonReused
	lineDenied         = wordClientError + " " + reasonDenied
	reasonDenied       = "access denied"
	lineSuperseded     = wordClientError + " request is too old for its session"

	// The binary protocol sends these two with statusInvalid.
	reasonWrongType = "key is a hold, a queue or a limit"
	reasonReused    = "transaction id is known with another body"

	// prefixNoMemory starts each of memcached's out-of-memory lines.
	prefixNoMemory = wordServerError + " out of memory"

	// These two report store.Unavailable and store.Unknown. The reason follows.
	prefixNotApplied     = wordServerError + " not applied: "
	prefixOutcomeUnknown = wordServerError + " outcome unknown: "
)

// MaxWait is the longest time that a meta command's W flag may ask for.
const MaxWait = time.Hour

const (
	// maxRelativeExpiry is 30 days in seconds. A larger expiry is a Unix time.
	maxRelativeExpiry = 30 * 24 * 60 * 60

	// PastExpiry is an expiry that has passed in all three protocols: a date in
	// 1970. The binary protocol cannot say -1.
	PastExpiry = maxRelativeExpiry + 1

	// An expiry from firstNegativeExpiry to lastNegativeExpiry, the top quarter
	// of the 32-bit range, is a negative number that was sent as unsigned:
	// libmemcached sends -1 as 4294967295. As dates, these are the years 2072 to 2106.
	firstNegativeExpiry = 3 << 30
	lastNegativeExpiry  = 1<<32 - 1

	// maxTTL stands in for dates that are further off. It leaves room to add a
	// clock reading without overflow.
	maxTTL = 200 * 365 * 24 * time.Hour

	// expiredTTL is the TTL of an item whose expiry has passed.
	expiredTTL = -time.Second
)

// TTL converts an expiry on the wire to a TTL as in [store.Op]. It calls now
// only for a date, so that the usual request costs no clock reading.
func TTL(expiry int64, now func() time.Time) time.Duration {
	switch {
	case isNegativeExpiry(expiry):
		return expiredTTL
	case expiry <= maxRelativeExpiry:
		return time.Duration(expiry) * time.Second
	}
	t := now()
	seconds := expiry - t.Unix()
	switch {
	case seconds <= 0:
		return expiredTTL
	case seconds > int64(maxTTL/time.Second):
		return maxTTL
	}
	return time.Duration(seconds)*time.Second - time.Duration(t.Nanosecond())
}

func isNegativeExpiry(expiry int64) bool {
	return expiry < 0 || expiry >= firstNegativeExpiry && expiry <= lastNegativeExpiry
}

// Expiry converts a TTL as in [store.Op] to an expiry on the wire. It rounds up
// to a whole second, so that nothing expires early and a short TTL never turns
// into none. It calls now only for a TTL above 30 days, which must go as a date.
// A date that a server would read as negative moves to the first one after that range.
func Expiry(ttl time.Duration, now func() time.Time) int64 {
	switch {
	case ttl < 0:
		return PastExpiry
	case ttl <= maxRelativeExpiry*time.Second:
		return wholeSeconds(ttl)
	}
	date := now().Add(ttl).Add(time.Second - 1).Unix()
	if isNegativeExpiry(date) {
		return lastNegativeExpiry + 1
	}
	return date
}

// wholeSeconds rounds d, which is not negative, up to seconds.
func wholeSeconds(d time.Duration) int64 {
	return int64((d + time.Second - 1) / time.Second)
}
