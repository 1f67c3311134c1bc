// Package bench puts load on any server that speaks memcached's protocols, and
// checks every reply. It is the library behind the memcas-bench command.
//
// [Run] sends one [Load] to a [Target] and returns a [Report]. [Sweep] repeats it
// at rising rates, to show latency against load. [Replay] plays a [Trace] as a
// look-aside cache would, and counts the misses. [Compare] starts servers itself,
// and has them take turns at named suites of trials. [Headline] draws one chart
// from the results of several comparisons.
//
// If a server loses an update, oversells or returns a wrong value, the error wraps
// [ErrWrong].
//
// A run makes its keys under its own prefix and deletes them at its end, also
// when it fails or its context is cancelled. It never flushes a server.
package bench
