package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/memcas/memcas/internal/netaddr"
)

// An endpoint is one TCP address to listen on.
type endpoint struct {
	host       string // empty for every interface
	port       int
	tls        bool
	clientAuth tls.ClientAuthType
}

func (e endpoint) addr() string { return net.JoinHostPort(e.host, strconv.Itoa(e.port)) }

// parseEndpoints works out where -l and -p ask to listen.
func (o *options) parseEndpoints() ([]endpoint, error) {
	if o.socket != "" {
		return nil, nil
	}
	list := cmp.Or(strings.Join(o.listen, ","), os.Getenv("MEMCAS_LISTEN"), "127.0.0.1")
	var endpoints []endpoint
	for text := range strings.SplitSeq(strings.ReplaceAll(list, ";", ","), ",") {
		text = strings.TrimSpace(text)
		if text == "" {
			continue
		}
		e, err := o.parseEndpoint(text)
		if err != nil {
			return nil, fmt.Errorf("-l %q: %w", text, err)
		}
		if !slices.Contains(endpoints, e) {
			endpoints = append(endpoints, e)
		}
	}
	if len(endpoints) == 0 {
		return nil, fmt.Errorf("-l %q names no address", list)
	}
	return endpoints, nil
}

// resolveEndpoints replaces each host name by all of its addresses.
func resolveEndpoints(endpoints []endpoint) ([]endpoint, error) {
	var resolved []endpoint
	for _, e := range endpoints {
		ips, err := netaddr.LocalAddrs(e.host)
		if err != nil {
			return nil, err
		}
		for _, ip := range ips {
			e.host = ip
			if !slices.Contains(resolved, e) {
				resolved = append(resolved, e)
			}
		}
	}
	return resolved, nil
}

// parseEndpoint reads [notls:|btls:|mtls:][proto[NAME]:][tag[NAME]:]HOST[:PORT].
func (o *options) parseEndpoint(text string) (endpoint, error) {
	e := endpoint{port: o.port, tls: o.tls.enabled, clientAuth: verifyModes[o.tls.verifyMode]}
	for {
		prefix, rest, found := strings.Cut(text, ":")
		switch {
		case !found:
			return e, e.setAddress(text)
		case prefix == "notls" || prefix == "btls" || prefix == "mtls":
			if !o.tls.enabled {
				return e, errors.New(prefix + " needs -Z")
			}
			e.tls, e.clientAuth = prefix != "notls", tls.NoClientCert
			if prefix == "mtls" {
				e.clientAuth = tls.RequireAndVerifyClientCert
			}
		case strings.HasPrefix(prefix, "proto["):
			dialect, ok := dialects[strings.TrimSuffix(strings.TrimPrefix(prefix, "proto["), "]")]
			if !ok || dialect != o.server.Protocol {
				return e, errors.New("every address speaks the protocol of -B")
			}
		case strings.HasPrefix(prefix, "tag[") || strings.HasPrefix(prefix, "tag_") && strings.HasSuffix(prefix, "_"):
			// Only memcached's proxy reads a tag.
		default:
			return e, e.setAddress(text)
		}
		text = rest
	}
}

func (e *endpoint) setAddress(text string) error {
	host, port, err := net.SplitHostPort(text)
	if err != nil { // so there is no port
		host, port = strings.Trim(text, "[]"), strconv.Itoa(e.port)
		if host == "" {
			return errors.New("want HOST or HOST:PORT")
		}
	}
	if host != "*" {
		e.host = host
	}
	if err := number(&e.port, 0, math.MaxUint16)(port); err != nil {
		return fmt.Errorf("port: %w", err)
	}
	return nil
}
