package main

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode"
)

// resolveAdvertise works out the address that "config get cluster" gives for this node.
// For a lone node it may stay empty: the server then gives the one that the client used.
func (o *options) resolveAdvertise() error {
	var first endpoint
	if len(o.endpoints) > 0 {
		first = o.endpoints[0]
	}
	if o.advertise == "" {
		peerHost, _, err := net.SplitHostPort(o.pinned.node.Addr)
		if err != nil || first.port == 0 {
			return nil //nolint:nilerr // a lone node has no peer address
		}
		if first.host == "" || net.ParseIP(first.host).IsUnspecified() {
			first.host = peerHost
		}
		o.advertise = first.addr()
		return nil
	}
	host, port, err := net.SplitHostPort(o.advertise)
	if err != nil {
		host, port = strings.Trim(o.advertise, "[]"), strconv.Itoa(first.port)
	}
	number, err := strconv.ParseUint(port, 10, 16)
	separator := func(r rune) bool {
		return strings.ContainsRune("|,/", r) || !unicode.IsGraphic(r) || unicode.IsSpace(r)
	}
	_, notIP := netip.ParseAddr(host)
	badHost := host == "" || strings.ContainsFunc(host, separator) || notIP != nil && strings.Contains(host, ":")
	if err != nil || number == 0 || badHost {
		return fmt.Errorf("--advertise %q is not HOST or HOST:PORT", o.advertise)
	}
	o.advertise = net.JoinHostPort(host, port)
	return nil
}
