// The event loops open their own listeners. This keeps those on plain TCP too.
//go:debug multipathtcp=0

// Memcas is a memcached-compatible key-value server built around compare-and-swap.
//
// It takes memcached's flags. Run "memcas --help" for them, and see
// docs/operations.md for signals, login, TLS, metrics and deployment.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/memcas/memcas/internal/cli"
	"github.com/memcas/memcas/internal/daemon"
	"github.com/memcas/memcas/internal/version"
	"github.com/memcas/memcas/protocol"
)

const (
	exitFailure = 1
	exitUsage   = 64 // EX_USAGE, as from memcached
)

// Dalli's tests look for memcached's version in the first line of the help.
const help = `memcas is a server built around compare-and-swap, compatible with memcached ` + protocol.Version + `
Keys that start with pin: are never evicted, and are on disk before the reply.

Usage:
  memcas [flags]

Examples:
  memcas                                    # 64 MiB on 127.0.0.1:11211
  memcas -m 4096 -l 10.0.0.5 -Y users.txt   # 4 GiB on a network, with login
  memcas -Z -o ssl_chain_cert=cert.pem,ssl_key=key.pem
  memcas -e /var/lib/memcas/cache --metrics-addr 127.0.0.1:9150
  memcas -p 11211 --peer-addr 127.0.0.1:7001 --peers 127.0.0.1:7001,127.0.0.1:7002,127.0.0.1:7003

Flags:
%s
Options of -o:
  idle_timeout=SECONDS   close a connection that has been silent for this long
  ssl_chain_cert=FILE    the server's certificate chain, as PEM
  ssl_key=FILE           its key, unless that is in the chain's file
  ssl_ca_cert=FILE       the authorities that sign clients' certificates
  ssl_verify_mode=N      a client's certificate is 0 not asked for, 1 optional, 2 or 3 required
  ssl_min_version=NAME   tlsv1.0 to tlsv1.3 (default tlsv1.2)
  ssl_ciphers=LIST       the TLS 1.2 suites, by OpenSSL's names
  ssl_session_cache      let clients resume TLS sessions

MEMCACHED_USERNAME and MEMCACHED_PASSWORD in the environment require that login.
Flags that only tune memcached's insides are accepted and have no effect.
SIGTERM, SIGINT and SIGUSR1 stop the server. SIGHUP reloads users, permissions and certificates.
`

func main() {
	o, err := parseFlags(os.Args[1:])
	switch {
	case err != nil:
		cli.Complain("memcas", err.Error()+" (see memcas --help)")
		os.Exit(exitUsage)
	case o.help:
		fmt.Printf(help, cli.Usages(new(options).flags()))
	case o.version:
		fmt.Println("memcas", version.String())
	case o.license:
		fmt.Println("memcas is under the MIT licence.")
	case o.daemon && !daemon.Detached():
		err = daemon.Detach()
	default:
		err = serve(o)
	}
	if child, ok := errors.AsType[*exec.ExitError](err); ok && child.Exited() {
		os.Exit(child.ExitCode()) // it has said why
	}
	if err == nil {
		return
	}
	cli.Complain("memcas", err.Error())
	if _, ok := errors.AsType[usageError](err); ok {
		os.Exit(exitUsage)
	}
	os.Exit(exitFailure)
}

// A usageError is a wrong flag that shows only during the start. Its exit code
// tells systemd that another try is of no use.
type usageError struct{ error }
