// Package acl reads the file that says what each user may do.
//
// A line is a user and then either "read" or "write" with key prefixes, or some of
// "flush", "limits" and "shutdown". Write includes read, and the prefix "*" stands for
// every key. A word that starts with '#' starts a comment.
//
//	shop    write pin:shop/ shop:
//	reports read  *
//	ops     flush limits shutdown
package acl

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/memcas/memcas/internal/prefix"
	"github.com/memcas/memcas/internal/users"
	"github.com/memcas/memcas/server"
)

// Rules has, for each user and right, the prefixes of the keys that it is granted for.
// A right that is not about keys has the empty prefix.
type Rules map[string]*[server.Shutdown + 1]prefix.Set

// Parse reads the lines of a file.
func Parse(lines []string) (Rules, error) {
	rules := Rules{}
	for i, line := range lines {
		if err := rules.addLine(line); err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
	}
	if len(rules) == 0 {
		return nil, errors.New("it has no rules, so nobody could do anything")
	}
	return rules, nil
}

// Allows reports whether the user has the right for the key, as [server.Config].Authorize does.
func (r Rules) Allows(user string, right server.Right, key []byte) bool {
	grants := r[user]
	return grants != nil && prefix.Match(grants[right], key)
}

func (r Rules) addLine(line string) error {
	words := strings.Fields(line)
	if comment := slices.IndexFunc(words, func(w string) bool { return w[0] == '#' }); comment >= 0 {
		words = words[:comment]
	}
	switch len(words) {
	case 0:
		return nil
	case 1:
		return errors.New(`want a user and a right, such as "shop write pin:shop/"`)
	}
	user := words[0]
	if strings.ContainsAny(user, ":,") || strings.IndexFunc(user, isQuote) == 0 {
		return errors.New("the first word must be one user's name, with no password, comma or quotes")
	}
	if first := rightNamed(words[1]); first == server.Read || first == server.Write {
		return r.addPrefixes(user, first, words[2:])
	}
	for _, word := range words[1:] {
		switch right := rightNamed(word); right {
		case 0:
			return fmt.Errorf("%q is not a right: want read, write, flush, limits or shutdown", word)
		case server.Read, server.Write:
			return fmt.Errorf("%q needs a line of its own, with key prefixes", word)
		default:
			r.grant(user, right, "")
		}
	}
	return nil
}

func (r Rules) addPrefixes(user string, right server.Right, words []string) error {
	if len(words) == 0 {
		return fmt.Errorf("%v needs key prefixes, or * for every key", right)
	}
	for _, word := range words {
		keyPrefix := strings.TrimSuffix(word, "*")
		switch {
		case rightNamed(word) != 0:
			return fmt.Errorf("%q is a right, which needs a line of its own; for the keys that start with it, write %s*", word, word)
		case strings.Contains(keyPrefix, "*"):
			return fmt.Errorf("%q: a * can only end a prefix", word)
		case word == keyPrefix && (strings.ContainsAny(word, ",;") || strings.IndexFunc(word, isQuote) == 0):
			return fmt.Errorf("%q: put only spaces between prefixes, and no quotes around them; if it is one prefix, end it with *", word)
		}
		r.grant(user, right, keyPrefix)
		if right == server.Write {
			r.grant(user, server.Read, keyPrefix)
		}
	}
	return nil
}

func isQuote(r rune) bool { return unicode.Is(unicode.Quotation_Mark, r) }

func (r Rules) grant(user string, right server.Right, keyPrefix string) {
	for _, name := range users.Names(user) {
		if r[name] == nil {
			r[name] = new([server.Shutdown + 1]prefix.Set)
		}
		r[name][right] = append(r[name][right], keyPrefix)
	}
}

// rightNamed returns zero for a word that names no right.
func rightNamed(word string) server.Right {
	for right := server.Read; right <= server.Shutdown; right++ {
		if strings.EqualFold(word, right.String()) {
			return right
		}
	}
	return 0
}
