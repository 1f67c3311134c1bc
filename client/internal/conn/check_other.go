//go:build !unix

package conn

import "net"

// isIdle reports whether an idle connection has nothing to read, not even its end.
func isIdle(c net.Conn) bool { return isIdleStream(c) }
