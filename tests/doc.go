// Package tests holds the tests that cross packages. They use memcas from
// outside: over sockets, as real processes, and through other people's clients.
//
// A test that needs an outside program is skipped when that is missing, unless
// CI is set. Package internal/testbed lists the environment variables.
package tests
