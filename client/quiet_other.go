//go:build !unix

package client

import "net"

// quiet reports whether an idle connection has nothing to read, not even its end.
func quiet(c net.Conn) bool { return quietStream(c) }
