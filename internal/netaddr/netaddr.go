// Package netaddr turns the TCP addresses that users give into listeners.
package netaddr

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"
)

// Listen binds a plain TCP socket. Go's default is Multipath TCP, which lacks
// some socket options on older kernels.
func Listen(hostPort string) (net.Listener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), Network(hostPort), hostPort)
}

// LocalAddrs returns the IP addresses on which to listen for a host name. It
// leaves out those that this machine does not have, such as ::1 for localhost
// where IPv6 is off. An IP address or an empty host is returned as it is.
func LocalAddrs(host string) ([]string, error) {
	if _, err := netip.ParseAddr(host); err == nil || host == "" {
		return []string{host}, nil
	}
	ips, err := net.LookupHost(host)
	if err != nil {
		return nil, err
	}
	slices.Sort(ips) // a hosts file may repeat an address
	ips = slices.DeleteFunc(slices.Compact(ips), isForeign)
	if len(ips) == 0 {
		return nil, errors.New(host + " has no address that belongs to this machine")
	}
	return ips, nil
}

// isForeign reports whether ip is an address that this machine does not have.
func isForeign(ip string) bool {
	ln, err := Listen(net.JoinHostPort(ip, "0"))
	if err != nil {
		return errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EAFNOSUPPORT)
	}
	_ = ln.Close() // nothing was served on it
	return false
}

// Network keeps 0.0.0.0 and :: from each claiming the other's family, so that both can be bound.
func Network(hostPort string) string {
	switch ap, err := netip.ParseAddrPort(hostPort); {
	case err != nil:
		return "tcp"
	case ap.Addr().Unmap().Is4():
		return "tcp4"
	}
	return "tcp6"
}
