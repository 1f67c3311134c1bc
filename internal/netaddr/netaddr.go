// Package netaddr picks the network on which to listen for a TCP address.
package netaddr

import "net/netip"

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
