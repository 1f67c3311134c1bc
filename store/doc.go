// Package store is a sharded map of versioned items, for embedding in a Go
// program and for serving to memcached clients.
//
// Every write gives a key a new token, and a key's tokens only rise: through
// deletion, expiry, flushes and restarts. So [Store.CompareAndSwap] and
// [Store.Update] never mistake a new value for the one that was read.
//
// There are two kinds of key. Cache keys share a hard memory limit, and the
// least useful are evicted to stay within it. Pinned keys, which start with
// "pin:", are for locks, counters and stock: they are never evicted or flushed,
// have a budget of their own, and may be kept by a [Backend] on disk or on
// several machines. Both kinds can expire, and never do so early.
//
// The methods of [Store] run one operation each. [Store.Do] runs a [Batch] of
// them several times faster, by overlapping their cache misses, and offers
// every option of memcached's protocols.
//
// Items live outside the Go heap, so they cost the collector nothing. Values are
// copied in and out, so use after [Store.Close] is an error, not a crash. Only a
// [Loan] and an [Upload], which are for servers, point into the store's memory.
package store
