package tests

import (
	"fmt"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
)

const diffSeeds, diffCommands = 4, 1000

// TestDifferential sends the same random commands to memcas and to memcached,
// and compares the replies and the items that they leave.
func TestDifferential(t *testing.T) {
	current := memcachedIsCurrent(t)
	for name, command := range map[string]func(*diffGenerator, string) string{
		"text": (*diffGenerator).text, "meta": (*diffGenerator).meta, "binary": (*diffGenerator).binary,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ours, theirs := testbed.Memcas(t).Addr, testbed.Memcached(t).Addr
			end := time.Now().Add(testbed.Long())
			for seed := uint64(0); (seed < diffSeeds || time.Now().Before(end)) && !t.Failed(); seed++ {
				t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
					g := &diffGenerator{rand.New(rand.NewPCG(seed, 0)), current}
					run := diffRun{t: t, ours: diffDial(t, ours), theirs: diffDial(t, theirs)}
					run.both("flush_all", "")
					for range diffCommands {
						key := g.pick("a", "b", "c")
						run.step(command(g, key), key, g.IntN(3) == 0)
					}
				})
			}
		})
	}
}

type diffRun struct {
	t            *testing.T
	ours, theirs *diffPeer
	history      []string
}

var (
	diffArithmetic = regexp.MustCompile(`^(ma|@?incr|@?decr)`)
	diffCounter    = regexp.MustCompile(`^VA \d+ (f\d+ t\S+).*\n(\d+) *\n$`)
)

// step runs a command, and if inspect is set, compares the item that it leaves.
func (r *diffRun) step(command, key string, inspect bool) {
	if !diffArithmetic.MatchString(command) {
		r.both(command, key)
		if inspect {
			r.both("mg "+key+" u c f t v", key)
		}
	} else if !r.misleadsMemcached(command, key) {
		r.both(command, key)
		r.alignCounter(key)
	}
}

// misleadsMemcached reports whether arithmetic would meet one of its oddities.
// It checks an empty value, and no other, before the token. From 2^63 on it looks
// for a minus sign, also in the stale memory after the value.
func (r *diffRun) misleadsMemcached(command, key string) bool {
	lines := strings.Split(r.ours.ask("get "+key, key), "\n")
	if lines[0] == "END" {
		return false
	}
	n, err := strconv.ParseUint(lines[1], 10, 64)
	hasToken := strings.Contains(command, "NEW") || strings.Contains(command, "OLD")
	return err == nil && n > math.MaxInt64 || lines[1] == "" && hasToken
}

// alignCounter steps over a known difference. By the state of its memory,
// memcached either pads a counter and keeps its stale and won marks, or does
// neither. So compare without those, and then write the counter afresh.
func (r *diffRun) alignCounter(key string) {
	look := "mg " + key + " u f t v"
	ours, theirs := r.ours.ask(look, key), r.theirs.ask(look, key)
	if diffCounter.ReplaceAllString(ours, "$1 $2") != diffCounter.ReplaceAllString(theirs, "$1 $2") {
		r.differ(look, ours, theirs)
	}
	if m := diffCounter.FindStringSubmatch(ours); m != nil {
		r.both(fmt.Sprintf("set %s 0 0 %d\r\n%s", key, len(m[2]), m[2]), key)
	}
}

func (r *diffRun) both(command, key string) {
	ours, theirs := r.ours.ask(command, key), r.theirs.ask(command, key)
	if ours != theirs {
		r.differ(command, ours, theirs)
	}
	r.history = append(r.history, fmt.Sprintf("%s: %q -> %q", key, command, ours))
}

func (r *diffRun) differ(command, ours, theirs string) {
	r.t.Fatalf("%q\nmemcas:    %q\nmemcached: %q\nafter:\n%s",
		command, ours, theirs, strings.Join(r.history[max(0, len(r.history)-30):], "\n"))
}

// A diffPeer hides what two servers cannot agree on. It numbers each key's
// tokens in the order in which they appear, and rounds TTLs.
type diffPeer struct {
	t            *testing.T
	text, binary *testbed.Conn
	tokens       map[string][]string
}

func diffDial(t *testing.T, addr string) *diffPeer {
	return &diffPeer{t, testbed.Dial(t, addr), testbed.Dial(t, addr), map[string][]string{}}
}

var (
	diffToken = regexp.MustCompile(`(^VALUE (\w+) \d+ \d+ | c| cas=)([1-9]\d*)`)
	diffTTL   = regexp.MustCompile(` t\d+`)
)

// ask sends a command, in which NEW and OLD stand for the last two tokens seen
// on key, and returns the lines of the reply.
func (p *diffPeer) ask(command, key string) string {
	const neverIssued = "9000000000000000"
	seen := append([]string{neverIssued, neverIssued}, p.tokens[key]...)
	command = strings.NewReplacer("NEW", seen[len(seen)-1], "OLD", seen[len(seen)-2]).Replace(command)

	c, request, end := p.text, command+"\r\nmn\r\n", "MN"
	if command[0] == '@' {
		c, request, end = p.binary, packetEncode(command)+packetEncode("@noop"), "@noop"
	}
	c.Send(request)
	var reply strings.Builder
	for {
		line := nextReply(p.t, c, c == p.binary)
		if line == end {
			return reply.String()
		}
		reply.WriteString(diffTTL.ReplaceAllStringFunc(p.numberToken(line, key), func(field string) string {
			seconds, _ := strconv.Atoi(field[2:])
			return fmt.Sprintf(" t%d", (seconds+500)/1000*1000)
		}) + "\n")
	}
}

func (p *diffPeer) numberToken(line, key string) string {
	m := diffToken.FindStringSubmatch(line)
	if m == nil {
		return line
	}
	if m[2] != "" {
		key = m[2]
	}
	if !slices.Contains(p.tokens[key], m[3]) {
		p.tokens[key] = append(p.tokens[key], m[3])
	}
	return strings.Replace(line, m[0], fmt.Sprintf("%s#%d", m[1], slices.Index(p.tokens[key], m[3])), 1)
}

type diffGenerator struct {
	*rand.Rand
	current bool // memcached has all the meta flags of 1.6.45
}

func (g *diffGenerator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

// some returns each choice with a chance of one in four, in any order.
func (g *diffGenerator) some(choices ...string) string {
	var picked string
	for _, i := range g.Perm(len(choices)) {
		if g.IntN(4) == 0 && choices[i] != "" {
			picked += " " + choices[i]
		}
	}
	return picked
}

func (g *diffGenerator) ifCurrent(flag string) string {
	if g.current {
		return flag
	}
	return ""
}

func (g *diffGenerator) value() string {
	return g.pick("", "0", "1", "7", "10", "99", "007", "18446744073709551615", "x", "-1", "1x", strings.Repeat("z", 40))
}
func (g *diffGenerator) delta() string {
	return g.pick("0", "1", "1", "9", "1000", "18446744073709551615")
}
func (g *diffGenerator) flags() string { return g.pick("0", "0", "5", "4294967295") }
func (g *diffGenerator) ttl() string   { return g.pick("0", "0", "1000", "5000") }
func (g *diffGenerator) token() string { return g.pick("NEW", "NEW", "OLD") }

// expiry is a TTL, or sometimes a date in the past.
func (g *diffGenerator) expiry() string { return g.pick(g.ttl(), g.ttl(), g.ttl(), g.ttl(), "2592001") }

func (g *diffGenerator) text(key string) string {
	noreply, value := g.some("noreply"), g.value()
	store := func(verb, token string) string {
		return fmt.Sprintf("%s %s %s %s %d%s%s\r\n%s", verb, key, g.flags(), g.expiry(), len(value), token, noreply, value)
	}
	return g.pick(
		store("set", ""), store(g.pick("add", "replace"), ""), store(g.pick("append", "prepend"), ""), store("cas", " "+g.token()),
		g.pick("get ", "gets ")+key+g.some("a", "b", "c"),
		g.pick("gat ", "gats ")+g.expiry()+" "+key,
		g.pick("incr ", "decr ")+key+" "+g.delta()+noreply,
		"touch "+key+" "+g.pick(g.expiry(), g.expiry(), "-1")+noreply,
		g.pick("delete "+key, "delete "+key, "delete "+key+" 0", "flush_all")+noreply,
	)
}

func (g *diffGenerator) meta(key string) string {
	value, token := g.value(), "C"+g.token()
	// memcached 1.6.18 returns neither on a miss.
	k, opaque := g.ifCurrent("k"), g.ifCurrent("Oxy")
	// memcached acts on each flag in turn, and memcas on the command as a whole.
	// They agree unless R follows T, or t stands between T and N.
	times := g.pick("T"+g.ttl(), "N"+g.ttl(), "T1000 N"+g.ttl(), "N1000 T"+g.ttl())
	get := "mg " + key + g.some("R3000") + g.some("c", "f", "s", "t", "v", "u", "q", k, opaque, times, g.ifCurrent(token))
	set := fmt.Sprintf("ms %s %d%s%s\r\n%s", key, len(value), g.pick("", "", " MS", " ME", " MR", " MA", " MP"),
		g.some("c", "k", "q", "Oxy", "I", token, "F"+g.flags(), "T"+g.expiry(), g.ifCurrent("s"), g.ifCurrent("N"+g.ttl())), value)
	return g.pick(get, get, set, set,
		// No x without I: memcached then keeps the token, although the value changes.
		"md "+key+g.some("k", "q", "Oxy", g.pick("I", "I"+g.ifCurrent(" x")), token, "T"+g.ttl()),
		// No T: memcached loses it when it moves the counter.
		"ma "+key+g.pick("", " MI", " M+", " MD", " M-")+
			g.some("c", "t", "v", "k", g.ifCurrent("q"), "Oxy", token, "D"+g.delta(), "J40", "N"+g.ttl()),
	)
}

func (g *diffGenerator) binary(key string) string {
	head := func(verbs ...string) string {
		return fmt.Sprintf("@%s%s key=%s opaque=%d", g.pick(verbs...), g.pick("", "", "q"), key, g.Uint32())
	}
	token := g.some("cas=" + g.token())
	set := head("set", "set", "add", "replace") + token + " flags=" + g.flags() + " exp=" + g.expiry() + " value=" + g.value()
	return g.pick(set, set,
		head("get", "getk"),
		g.pick(head("gat", "gatk"), "@touch key="+key)+" exp="+g.expiry(),
		head("append", "prepend")+token+" value="+g.value(),
		head("incr", "decr")+token+" initial=40 delta="+g.delta()+" exp="+g.pick(g.ttl(), "0xffffffff"),
		g.pick(head("delete")+token, head("delete")+token, "@flush", "@flushq"),
	)
}
