package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/memcas/memcas/internal/cli"
	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/store"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30
)

// options is what the command line asks for.
type options struct {
	store  store.Options
	server server.Config
	tls    tlsOptions
	pinned pinnedOptions

	port       int
	listen     []string   // as given to -l
	endpoints  []endpoint // what -l and -p come to; none with -s
	socket     string
	socketMode fs.FileMode

	sasl           bool
	usersFile      string
	advertise      string
	aclFile        string
	login          credentials // from the environment, if there is no usersFile
	cacheFile      string
	enableShutdown bool
	metricsAddr    string
	pprof          bool

	daemon    bool
	user      string
	pidFile   string
	verbosity int

	help, version, license bool

	ignored    []string // the flags given that only tune memcached's insides
	strayWords []string // the arguments that are not flags
}

// parseFlags reads a command line. Its errors name the flag at fault.
func parseFlags(args []string) (*options, error) {
	extra, err := extraFlags()
	if err != nil {
		return nil, err
	}
	o := new(options)
	flags := o.flags()
	err = cli.Parse(flags, append(extra, args...), func(flag *pflag.Flag, value string) string {
		if flag.Usage == tuningOnly {
			o.ignored = append(o.ignored, "-"+flag.Shorthand)
		}
		if flag.Name == "extended" {
			return value + "," // a list, which templates may leave empty
		}
		// Helm charts pass "-m 8192" as one argument.
		return strings.TrimSpace(value)
	})
	if err != nil || o.help || o.version || o.license {
		return o, err
	}
	if err := cmp.Or(setFlagsFromEnvironment(flags), o.setStrayWords(flags.Args())); err != nil {
		return nil, err
	}
	return o, o.resolve()
}

// setStrayWords keeps the arguments that are not flags, for one line in the log.
// memcached ignores them, and so set-ups pass such words as ">> FILE 2>&1".
func (o *options) setStrayWords(words []string) error {
	// The arguments of a container often start with the program's name.
	if len(words) > 0 && (words[0] == "memcas" || words[0] == "memcached") {
		words = words[1:]
	}
	// To ignore the second word of "--in-memory false" would lose data.
	if slices.Contains(words, "false") {
		return errors.New(`unexpected argument "false": to turn a flag off, leave it out`)
	}
	o.strayWords = words
	return nil
}

// tuningOnly is the usage text of a flag that is accepted and has no effect.
const tuningOnly = "tunes memcached's insides"

// flags sets o to the defaults and returns the flags that change it.
func (o *options) flags() *pflag.FlagSet {
	f := cli.NewFlagSet()

	o.port, o.socketMode = 11211, 0o700
	// One core is left for commits, the kernel's network work, and programs on the same machine.
	o.server = server.Config{Loops: max(runtime.GOMAXPROCS(0)-1, 1), MaxConns: 1024, Backlog: 1024}
	o.store = store.Options{MaxBytes: 64 * mib, PinBytes: 64 * mib}

	f.FuncP("port", "p", "TCP `port`; 0 picks a free one (default 11211)", number(&o.port, 0, math.MaxUint16))
	f.StringArrayVarP(&o.listen, "listen", "l", nil, "`addresses` to listen on, as HOST or HOST:PORT with commas between; * is every interface (default $MEMCAS_LISTEN, or 127.0.0.1)")
	f.StringVarP(&o.socket, "unix-socket", "s", "", "listen on the unix socket at `path`, and not on TCP")
	f.FuncP("unix-mask", "a", "permissions of the socket, in `octal` (default 700)", o.setSocketMode)
	f.FuncP("protocol", "B", "`name` of the protocol to accept: ascii, binary or auto (default auto)", o.setProtocol)
	f.FuncP("conn-limit", "c", "largest `number` of connections at once (default 1024)", number(&o.server.MaxConns, 1, math.MaxInt32))
	f.FuncP("listen-backlog", "b", "`number` of connections that may wait to be accepted (default 1024)", number(&o.server.Backlog, 1, math.MaxInt32))
	f.FuncP("threads", "t", "`number` of event loops (default one less than there are cores)", number(&o.server.Loops, 1, 1024))

	f.FuncP("memory-limit", "m", "memory for cache keys, index included, in `MiB` or with a unit as in 2g (default 64)", size(&o.store.MaxBytes, mib))
	f.BoolVarP(&o.store.NoEvict, "disable-evictions", "M", false, "refuse writes when memory is full, in place of evicting")
	f.FuncP("max-item-size", "I", "`size` of the largest value, from 1k to 1024m and at most half of -m (default 1m)", size(&o.store.MaxValue, 1))
	f.StringVarP(&o.cacheFile, "memory-file", "e", "", "save the cache keys in `file` on stopping, and load them on starting")
	f.Func("buffer-memory", "memory for the buffers of all connections together, in `MiB`", size(&o.server.BufferBytes, mib))
	f.Func("max-waiters", "largest `number` of commands that wait for a key", number(&o.server.MaxWaiters, 1, math.MaxInt32))

	f.StringArrayVar(&o.store.PinPrefixes, "pin-prefix", nil, "pin the keys that start with `prefix`, besides pin: (may be repeated)")
	f.Func("pin-memory", "budget for pinned keys, in `MiB` (default 64)", size(&o.store.PinBytes, mib))
	o.pinned.addFlags(f)

	f.StringVarP(&o.usersFile, "auth-file", "Y", "", "require a login from `file`, which has lines of user:password")
	f.StringVar(&o.advertise, "advertise", "", "`host[:port]` at which clients reach this node, for config get cluster")
	f.StringVar(&o.aclFile, "acl", "", "allow each user only what `file` grants, in lines such as: shop write pin:shop/")
	f.BoolVarP(&o.sasl, "enable-sasl", "S", false, "require a login from the file of -Y, or else of $MEMCACHED_SASL_PWDB")
	f.BoolVarP(&o.tls.enabled, "enable-ssl", "Z", false, "require TLS, as set up by -o ssl_*")
	f.BoolVarP(&o.server.DisableFlush, "disable-flush-all", "F", false, "refuse flush_all")
	f.BoolVarP(&o.server.DisableDump, "disable-dumping", "X", false, "refuse to list keys, and keep them out of statistics and logs")
	f.BoolVarP(&o.enableShutdown, "enable-shutdown", "A", false, "accept the shutdown command")
	f.FuncP("extended", "o", "more `options`, with commas between; see below", o.setExtended)

	f.StringVar(&o.metricsAddr, "metrics-addr", "", "serve /metrics, /healthz and /livez over HTTP at `host:port`")
	f.BoolVar(&o.pprof, "pprof", false, "serve /debug/pprof/ there too")
	f.Func("slow-time", "`duration` from which a request goes into stats slowlog (default 10ms)", o.setSlowTime)
	f.FuncP("prefix-delimiter", "D", "count requests by the part of their key before this `character`, as stats detail on does with :", o.setPrefixDelimiter)
	f.BoolVarP(&o.daemon, "daemon", "d", false, "go into the background once serving; the log ends there unless -v is given")
	f.StringVarP(&o.user, "user", "u", "", "when started as root, run as the user `name`")
	f.StringVarP(&o.pidFile, "pidfile", "P", "", "keep the process id in `file`")
	f.CountVarP(&o.verbosity, "verbose", "v", "log debug messages too``") // the backquotes keep pflag from showing an argument
	f.BoolVarP(&o.version, "version", "V", false, "print the version")
	f.BoolVarP(&o.license, "license", "i", false, "print the name of the licence")
	f.BoolVarP(&o.help, "help", "h", false, "print this help")

	f.AddFlagSet(memcachedOnlyFlags())
	return f
}

// memcachedOnlyFlags returns the flags that have no counterpart here, hidden from the help.
func memcachedOnlyFlags() *pflag.FlagSet {
	f := cli.NewFlagSet()
	f.StringP("slab-growth-factor", "f", "", tuningOnly)
	f.StringP("slab-min-size", "n", "", tuningOnly)
	f.StringP("max-reqs-per-event", "R", "", tuningOnly)
	f.StringP("napi-ids", "N", "", tuningOnly)
	f.BoolP("enable-largepages", "L", false, tuningOnly)
	f.BoolP("enable-coredumps", "r", false, tuningOnly)
	f.BoolP("lock-memory", "k", false, tuningOnly)
	f.BoolP("disable-watch", "W", false, "there is no watch command to turn off")
	f.FuncP("udp-port", "U", "", func(port string) error {
		if port != "0" {
			return errors.New("memcas does not speak UDP")
		}
		return nil
	})
	f.BoolFuncP("disable-cas", "C", "", func(string) error {
		return errors.New("memcas cannot turn compare-and-swap off")
	})
	f.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	return f
}

// resolve checks the flags against each other, and fills in what follows from them.
func (o *options) resolve() (err error) {
	if o.sasl {
		o.usersFile = cmp.Or(o.usersFile, os.Getenv("MEMCACHED_SASL_PWDB"))
	}
	if o.usersFile == "" {
		o.login, err = credentialsFromEnvironment()
		if err != nil {
			return err
		}
	}
	o.store.MaxValue = cmp.Or(o.store.MaxValue, mib)
	switch {
	case o.sasl && o.usersFile == "" && o.login == credentials{}:
		return errors.New("-S needs MEMCACHED_PASSWORD, or a file of user:password lines named by -Y or MEMCACHED_SASL_PWDB")
	case o.aclFile != "" && o.usersFile == "" && o.login == credentials{}:
		return errors.New("--acl needs users: give -Y a file of user:password lines")
	case o.store.MaxValue < kib || o.store.MaxValue > gib:
		return errors.New("-I must be from 1k to 1024m")
	case int64(o.store.MaxValue) > o.store.MaxBytes/2:
		return fmt.Errorf("-I (%d bytes) may be at most half of -m (%d bytes)", o.store.MaxValue, o.store.MaxBytes)
	case o.pprof && o.metricsAddr == "":
		return errors.New("--pprof needs --metrics-addr")
	}
	if _, _, err := net.SplitHostPort(o.metricsAddr); err != nil && o.metricsAddr != "" {
		return fmt.Errorf("--metrics-addr %q is not HOST:PORT, such as 127.0.0.1:9150", o.metricsAddr)
	}
	o.endpoints, err = o.parseEndpoints()
	if err != nil {
		return err
	}
	return cmp.Or(o.tls.check(o.endpoints), o.pinned.check(), o.resolveAdvertise())
}

func (o *options) setSocketMode(text string) error {
	mode, err := strconv.ParseUint(text, 8, 9)
	if err != nil {
		return errors.New("want octal permissions, such as 770")
	}
	o.socketMode = fs.FileMode(mode)
	return nil
}

var dialects = map[string]protocol.Dialect{
	"auto": protocol.Any, "negotiating": protocol.Any, "ascii": protocol.ASCII, "binary": protocol.Binary,
}

func (o *options) setProtocol(name string) error {
	dialect, ok := dialects[name]
	if !ok {
		return errors.New("want ascii, binary or auto")
	}
	o.server.Protocol = dialect
	return nil
}

// number returns a setter for a decimal number from low to high.
func number(p *int, low, high int) func(string) error {
	return func(text string) error {
		n, err := strconv.Atoi(text)
		if err != nil || n < low || n > high {
			return fmt.Errorf("want a whole number from %d to %d", low, high)
		}
		*p = n
		return nil
	}
}

// size returns a setter for a number of bytes. A number without k, m or g counts in unit.
func size[T int | int64](p *T, unit T) func(string) error {
	return func(text string) error {
		digits := strings.TrimRight(text, "kKmMgGiB")
		suffix := strings.ToLower(strings.TrimSuffix(strings.TrimSuffix(text[len(digits):], "B"), "i"))
		scale := map[string]T{"k": kib, "m": mib, "g": gib}[suffix]
		if digits == text {
			scale = unit
		}
		n, err := strconv.ParseUint(digits, 10, 32)
		if err != nil || n == 0 || scale == 0 {
			return errors.New("want a whole number above 0, which may end in k, m or g")
		}
		*p = T(n) * scale
		return nil
	}
}
