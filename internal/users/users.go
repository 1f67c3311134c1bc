// Package users reads the file of users who may log in, and checks passwords
// against it.
//
// The file has one "user:password" on each line. Blank lines and lines that
// start with '#' are skipped. A user may have several lines, so that a password
// can be changed without locking anybody out.
//
// A user "app@HOST", where HOST is this machine's name, may also log in as "app".
// memcached's SASL library adds the host name to the name that a client sends,
// so files that were written for it have that form.
package users

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"os"
	"strings"
)

// A Set is the logins that are accepted.
type Set []login

// Single returns the set for one user.
func Single(user, password string) Set {
	var logins Set
	for _, name := range Names(user) {
		logins = append(logins, newLogin([]byte(name), []byte(password)))
	}
	return logins
}

// Names returns the names under which a user that a file lists may log in.
func Names(user string) []string {
	host, err := os.Hostname()
	at := strings.LastIndexByte(user, '@')
	if err == nil && at > 0 && strings.EqualFold(user[at+1:], host) {
		return []string{user, user[:at]}
	}
	return []string{user}
}

// Check reports whether the set holds this user with this password.
func (s Set) Check(user, password []byte) bool {
	given, found := newLogin(user, password), 0
	for _, l := range s {
		found |= subtle.ConstantTimeCompare(l.user[:], given.user[:]) &
			subtle.ConstantTimeCompare(l.password[:], given.password[:])
	}
	return found == 1
}

// A login is the digests of a name and a password. Digests all have one length,
// so the time that a comparison takes says nothing about either.
type login struct{ user, password [sha256.Size]byte }

func newLogin(user, password []byte) login {
	return login{sha256.Sum256(user), sha256.Sum256(password)}
}

// Parse reads the lines of a file. No error quotes them, since any part of a
// broken line may be a password.
func Parse(lines []string) (Set, error) {
	var logins Set
	for i, line := range lines {
		if text := strings.TrimSpace(line); text == "" || text[0] == '#' {
			continue
		}
		user, password, ok := strings.Cut(line, ":")
		var fault string
		switch {
		case !ok || user == "":
			fault = "want user:password"
		case password == "":
			fault = "the password is empty"
		case user != strings.TrimSpace(user) || password != strings.TrimSpace(password):
			fault = "the user or the password starts or ends with a space"
		default:
			logins = append(logins, Single(user, password)...)
			continue
		}
		return nil, fmt.Errorf("line %d: %s", i+1, fault)
	}
	if len(logins) == 0 {
		return nil, errors.New("no users: want lines of user:password")
	}
	return logins, nil
}
