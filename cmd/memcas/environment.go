package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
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
func extraFlags() ([]string, error) {
	text, err := variable("MEMCACHED_EXTRA_FLAGS")
	return strings.Fields(text), err
}

// setFlagsFromEnvironment sets the flags that the command line has not set.
func setFlagsFromEnvironment(flags *pflag.FlagSet) error {
	for _, v := range flagVariables {
		if flags.Changed(v.flag) {
			continue
		}
		value, err := variable(v.variable)
		if err != nil {
			return err
		}
		value = strings.TrimSpace(value)
		if value == "" {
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
	user, userErr := variable("MEMCACHED_USERNAME")
	password, passwordErr := variable("MEMCACHED_PASSWORD")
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

// variable returns the text in the file that NAME_FILE names, or else the variable NAME.
func variable(name string) (string, error) {
	path := os.Getenv(name + "_FILE")
	if path == "" {
		return os.Getenv(name), nil
	}
	value, err := textfile.ReadValue(path)
	if err != nil {
		return "", fmt.Errorf("%s_FILE: %w", name, err)
	}
	return value, nil
}
