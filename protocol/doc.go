// Package protocol reads and writes memcached's text, meta and binary
// protocols, in both directions. It does no I/O: bytes come in slices and are
// appended to slices.
//
// A server keeps one [Session] for each connection. [Session.Decode] turns bytes
// into a [Pipeline] of store operations, the server runs them, and
// [Session.Encode] turns their results into an [Output]. All three protocols
// produce the same operations, so no rule of the store is known here. The few
// commands that are not operations on a key, such as stats and flush_all, come
// out as a [Request] for the server to answer.
//
// A client goes the other way: a [Codec] appends a [store.Op] to its buffer as
// a request, and parses the reply into a [store.Result].
package protocol
