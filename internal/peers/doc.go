// Package peers connects the nodes of a cluster. It does not know what their
// messages mean.
//
// A connection starts with TLS, unless it stays on loopback, and then with one
// JSON message in each direction: see [Dial], [Send], [Receive] and [Server].
// After that it can carry a [Stream] of messages or one [Transfer] of any size.
//
// Nothing here has a limit on its total time. The receiver acknowledges bytes as
// they arrive, and a connection is given up only when that stops.
package peers
