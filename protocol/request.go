package protocol

import (
	"math/bits"
	"time"
)

// A Command is something that a client asks of the server other than an
// operation on one key.
type Command uint8

const (
	// None asks for nothing.
	None Command = iota
	// Wait asks that the pipeline's only operation wait up to Duration to succeed.
	Wait
	// Quit closes the connection once the replies are sent.
	Quit
	// Login offers User and Password.
	Login
	// Flush drops the cache keys after Duration.
	Flush
	// Stats asks for the statistics in Group, where "" is the general ones.
	Stats
	// ResetStats starts the counts in the statistics again.
	ResetStats
	// ListKeys asks for the keys that start with Prefix: at most Number, unless that is zero.
	ListKeys
	// Verbosity sets the log's level of detail to Number.
	Verbosity
	// MemLimit sets the cache's memory limit to Number bytes.
	MemLimit
	// PinMemLimit sets the pinned keys' budget to Number bytes.
	PinMemLimit
	// RefreshCerts asks that the TLS certificates be read again.
	RefreshCerts
	// ListNodes asks for the addresses of all servers of the cluster.
	ListNodes
	// Shutdown stops the server.
	Shutdown
	// SetDetail turns the counts by prefix on if Number is 1, and off if it is 0.
	SetDetail
)

// A Request is a [Command] with its arguments. It remembers how it came, so
// that the methods of [Output] answer it in the same protocol.
type Request struct {
	Command        Command
	Duration       time.Duration
	Number         uint64
	Group          string
	Prefix         string
	User, Password []byte // parts of the input

	format  replyFormat
	listing listing

	// hasReply means that the decoder already knows the reply, as for an error or
	// a no-op. The reply is text; a binary packet also carries status.
	hasReply bool
	status   binaryStatus
	text     string
}

// A listing is a format for the list of keys.
type listing uint8

const (
	listCachedump listing = iota
	listMetadump
	listMgdump
)

// A replyFormat is what a reply needs to know about its request.
type replyFormat struct {
	style   style
	options replyOptions
	opcode  opcode // binary
	opaque  uint32 // binary

	// returns holds the letters of the meta flags to send back, in the request's
	// order, the first in the lowest byte. There are eight such flags, and none
	// may be given twice.
	returns uint64
	tag     []byte // the meta O flag with its argument
}

// addReturn adds a flag to returns, and tells at which bit.
func (f *replyFormat) addReturn(flag byte) int {
	at := (bits.Len64(f.returns) + 7) & 56
	f.returns |= uint64(flag) << at
	return at
}

// A style is a family of requests whose replies look alike.
type style uint8

const (
	styleLine style = iota // a text command that is not an operation
	styleGet
	styleStore
	styleDelete
	styleCount
	styleTouch
	styleMetaGet
	styleMetaWrite
	styleMetaDebug
	styleBinary
)

type replyOptions uint8

const (
	quiet     replyOptions = 1 << iota // noreply, the q flag, or a quiet opcode
	withToken                          // gets and gats
	withKey                            // the binary K opcodes
	withValue                          // the v flag of ma
	base64Key                          // the b flag
	lastKey                            // of a get line
)

// setReply gives a text request a reply that needs nothing from the server.
func (r *Request) setReply(line string) {
	r.Command, r.hasReply, r.text = None, true, line
}

// setBinaryReply is setReply for a binary request.
func (r *Request) setBinaryReply(status binaryStatus, body string) {
	r.setReply(body)
	r.status = status
}
