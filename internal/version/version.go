// Package version holds the version of memcas, for the commands, the server's
// statistics and the name of a release archive.
package version

// String returns the version of memcas, such as "1.2.3". It holds no space, as
// a statistic may not.
func String() string { return "0.2.0" }
