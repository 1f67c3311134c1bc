package main

import (
	"cmp"
	"strconv"
	"strings"
)

// settings returns the lines of "stats settings" that only the command knows.
func (o *options) settings() map[string]string {
	yesNo := map[bool]string{true: "yes", false: "no"}
	return map[string]string{
		"inter":             cmp.Or(strings.Join(o.listen, ","), "NULL"),
		"domain_socket":     cmp.Or(o.socket, "NULL"),
		"umask":             strconv.FormatUint(uint64(o.socketMode), 8),
		"memory_file":       cmp.Or(o.cacheFile, "NULL"),
		"ssl_enabled":       yesNo[o.tls.enabled],
		"ssl_chain_cert":    cmp.Or(o.tls.files.Chain, "NULL"),
		"ssl_key":           cmp.Or(o.tls.files.Key, "NULL"),
		"ssl_ca_cert":       cmp.Or(o.tls.files.CA, "NULL"),
		"ssl_verify_mode":   strconv.Itoa(o.tls.verifyMode),
		"ssl_session_cache": yesNo[o.tls.resume],
	}
}
