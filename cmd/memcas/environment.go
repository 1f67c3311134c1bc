package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/memcas/memcas/internal/textfile"
)

// This file reads the variables by which Bitnami's image and chart set up memcached.

// flagVariables is the variables that stand for a flag, with the flag's long name.
var flagVariables = []struct{ variable, flag string }{
	{"MEMCACHED_LISTEN_ADDRESS", "listen"},
	{"MEMCACHED_PORT_NUMBER", "port"},
	{"MEMCACHED_CACHE_SIZE", "memory-limit"},
	{"MEMCACHED_MAX_CONNECTIONS", "conn-limit"},
	{"MEMCACHED_THREADS", "threads"},
	{"MEMCACHED_MAX_ITEM_SIZE", "max-item-size"},
}

// extraFlags returns the arguments that go in front of the command line's.
func extraFlags() []string { return strings.Fields(os.Getenv("MEMCACHED_EXTRA_FLAGS")) }

// setFlagsFromEnvironment sets the flags that the command line has not set.
func setFlagsFromEnvironment(flags *pflag.FlagSet) error {
	for _, v := range flagVariables {
		value := strings.TrimSpace(os.Getenv(v.variable))
		if value == "" || flags.Changed(v.flag) {
			continue
		}
		if err := flags.Set(v.flag, value); err != nil {
			return fmt.Errorf("%s: %w", v.variable, err)
		}
	}
	return nil
}

// credentials is one user's login. The zero value is no login.
type credentials struct{ user, password string }

// credentialsFromEnvironment refuses a user without a password: that is usually
// a secret that failed to arrive, and the server would be open to everybody.
func credentialsFromEnvironment() (credentials, error) {
	user, userErr := secretVariable("MEMCACHED_USERNAME")
	password, passwordErr := secretVariable("MEMCACHED_PASSWORD")
	switch err := cmp.Or(userErr, passwordErr); {
	case err != nil:
		return credentials{}, err
	case password != "":
		return credentials{cmp.Or(user, "root"), password}, nil // Bitnami's default user
	case user != "":
		return credentials{}, errors.New("MEMCACHED_USERNAME needs MEMCACHED_PASSWORD or MEMCACHED_PASSWORD_FILE")
	}
	return credentials{}, nil
}

// secretVariable returns the text in the file that NAME_FILE names, or else the variable NAME.
func secretVariable(name string) (string, error) {
	path := os.Getenv(name + "_FILE")
	if path == "" {
		return os.Getenv(name), nil
	}
	data, err := textfile.Read(path)
	if err != nil {
		return "", fmt.Errorf("%s_FILE: %w", name, err)
	}
	lines := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\r' || r == '\n' })
	lines = slices.DeleteFunc(lines, func(line string) bool { return strings.TrimSpace(line) == "" })
	switch {
	case len(lines) != 1 || strings.Contains(lines[0], "\x00"):
		return "", fmt.Errorf("%s_FILE: %s must hold one line of text", name, path)
	case lines[0] != strings.TrimSpace(lines[0]):
		return "", fmt.Errorf("%s_FILE: the text in %s starts or ends with a space", name, path)
	}
	return lines[0], nil
}
