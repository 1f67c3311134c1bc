package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/memcas/memcas/internal/certs"
)

// tuningOptions is the options of -o that only tune memcached's insides. Most
// may also be given with "no_" in front.
var tuningOptions = []string{
	"chunked_items", "hash_algorithm", "hashexpand", "hashpower", "hot_lru_pct", "hot_max_factor",
	"inline_ascii_resp", "lru_crawler", "lru_crawler_sleep", "lru_crawler_tocrawl", "lru_maintainer",
	"maxconns_fast", "modern", "no_drop_privileges", "read_buf_mem_limit", "relaxed_privileges",
	"resp_obj_mem_limit", "slab_automove", "slab_automove_freeratio", "slab_automove_ratio",
	"slab_automove_window", "slab_chunk_max", "slab_reassign", "slab_sizes", "ssl_kernel_tls",
	"ssl_wbuf_size", "tail_repair_time", "temporary_ttl", "track_sizes", "warm_lru_pct",
	"warm_max_factor", "watcher_logbuf_size", "worker_logbuf_size",
}

// absentFeatures is the options of -o that promise something, and what.
var absentFeatures = map[string]string{
	"ext_path":        "external storage",
	"proxy_config":    "proxy mode",
	"drop_privileges": "system call filter of its own; use systemd's SystemCallFilter",
	"sock_cookie_id":  "socket cookies",
}

// setExtended takes one argument of -o.
func (o *options) setExtended(list string) error {
	for option := range strings.SplitSeq(list, ",") {
		name, value, _ := strings.Cut(strings.TrimSpace(option), "=")
		if err := o.setExtendedOption(name, value); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (o *options) setExtendedOption(name, value string) (err error) {
	switch name {
	case "":
	case "idle_timeout":
		var seconds int
		err = number(&seconds, 0, math.MaxInt32)(value)
		o.server.IdleTimeout = time.Duration(seconds) * time.Second
	case "ssl_chain_cert":
		o.tls.files.Chain = value
	case "ssl_key":
		o.tls.files.Key = value
	case "ssl_ca_cert":
		o.tls.files.CA = value
	case "ssl_verify_mode":
		err = number(&o.tls.verifyMode, 0, len(verifyModes)-1)(value)
	case "ssl_min_version":
		o.tls.minVersion, err = parseTLSVersion(value)
	case "ssl_ciphers":
		o.tls.suites, err = certs.CipherSuites(value)
	case "ssl_session_cache":
		o.tls.resume = true
	case "ssl_keyformat":
		if value != "1" && !strings.EqualFold(value, "PEM") {
			err = errors.New("memcas reads only PEM keys")
		}
	default:
		if feature, absent := absentFeatures[name]; absent {
			return errors.New("memcas has no " + feature)
		}
		if !tunesMemcached(name) {
			return errors.New("no such option")
		}
		o.ignored = append(o.ignored, name)
	}
	return err
}

func tunesMemcached(name string) bool {
	return slices.Contains(tuningOptions, name) || slices.Contains(tuningOptions, strings.TrimPrefix(name, "no_")) ||
		strings.HasPrefix(name, "ext_") || strings.HasPrefix(name, "proxy_")
}

// tlsOptions is -Z and -o ssl_*.
type tlsOptions struct {
	enabled    bool
	files      certs.Files
	verifyMode int // an index of verifyModes
	minVersion uint16
	suites     []uint16
	resume     bool
}

// verifyModes is what memcached calls None, Request, Require and Once.
var verifyModes = [...]tls.ClientAuthType{
	tls.NoClientCert, tls.VerifyClientCertIfGiven, tls.RequireAndVerifyClientCert, tls.RequireAndVerifyClientCert,
}

func parseTLSVersion(text string) (uint16, error) {
	switch strings.ToLower(text) {
	case "0", "tlsv1.0":
		return tls.VersionTLS10, nil
	case "1", "tlsv1.1":
		return tls.VersionTLS11, nil
	case "2", "tlsv1.2":
		return tls.VersionTLS12, nil
	case "3", "tlsv1.3":
		return tls.VersionTLS13, nil
	}
	return 0, errors.New("want tlsv1.0 to tlsv1.3, or 0 to 3")
}

func (t *tlsOptions) check(endpoints []endpoint) error {
	verifies := slices.ContainsFunc(endpoints, func(e endpoint) bool { return e.clientAuth != tls.NoClientCert })
	switch {
	case !t.enabled && (t.files != certs.Files{} || t.verifyMode != 0):
		return errors.New("-o ssl_* needs -Z, without which connections would not be encrypted")
	case !t.enabled:
		return nil
	case len(endpoints) == 0:
		return errors.New("-Z cannot be used with -s: TLS is for TCP")
	case t.files.Chain == "":
		return errors.New("-Z needs -o ssl_chain_cert=FILE")
	case verifies && t.files.CA == "":
		return errors.New("checking clients' certificates needs -o ssl_ca_cert=FILE")
	}
	return nil
}

// policy returns the settings of one listener, apart from the certificates.
func (t *tlsOptions) policy(e endpoint) *tls.Config {
	return &tls.Config{
		ClientAuth:             e.clientAuth,
		MinVersion:             t.minVersion,
		CipherSuites:           t.suites,
		SessionTicketsDisabled: !t.resume,
	}
}
