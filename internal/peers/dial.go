package peers

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"strconv"
)

// CheckAddr accepts a HOST:PORT that is on loopback or protected by TLS.
func CheckAddr(addr string, secure *tls.Config) error {
	host, port, splitErr := net.SplitHostPort(addr)
	number, portErr := strconv.ParseUint(port, 10, 16)
	if splitErr != nil || portErr != nil || number == 0 {
		return fmt.Errorf("the peer address %q is not HOST:PORT", addr)
	}
	ip, _ := netip.ParseAddr(host) // A name gives the zero address, which is not loopback.
	if secure == nil && host != "localhost" && !ip.IsLoopback() {
		return fmt.Errorf("the peer address %q is beyond loopback, which needs TLS: a peer certificate, its key and their authority", addr)
	}
	return nil
}

// Dial connects to a peer address, with TLS unless secure is nil. It resolves a
// name at every call, so a name may appear late or move to another machine.
func Dial(ctx context.Context, addr string, secure *tls.Config) (net.Conn, error) {
	err := CheckAddr(addr, secure)
	if err != nil {
		return nil, err
	}
	if secure != nil {
		return (&tls.Dialer{Config: secure}).DialContext(ctx, "tcp", addr)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", addr)
}

// CloseWith closes conn when ctx ends. The function that it returns closes conn
// at once, and must be called.
func CloseWith(ctx context.Context, conn net.Conn) (closeNow func()) {
	closeConn := func() {
		// Closing TLS would wait to send a last record to a peer that may not read.
		secure, ok := conn.(*tls.Conn)
		if ok {
			_ = secure.NetConn().Close()
			return
		}
		_ = conn.Close()
	}
	stop := context.AfterFunc(ctx, closeConn)
	return func() {
		stop()
		closeConn()
	}
}
