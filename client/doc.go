// Package client is a client for memcas and memcached: a fast cache client, with
// transactions, locks, stock and queues.
//
//	c, err := client.New(client.Options{Servers: []string{"127.0.0.1:11211"}})
//	item, err := c.Get(ctx, "greeting")
//
//	lease, err := c.Mutex("report", 10*time.Second).Lock(ctx)
//	defer lease.Unlock(ctx)
//	writeReport(lease.Context(), lease.Fence())
//
// Share one [Client] in a program. Calls from many goroutines then leave in batches.
//
// The plain commands, such as [Client.Get], [Client.GetMulti], [Client.Set] and
// [Client.GetOrLoad], take a key and use it as it is. Their TTLs are rounded up to
// whole seconds, and there is no default: pass [Forever] for none.
//
// The recipes take a name, and keep their state under the pinned key "pin:" + name,
// which memcas never evicts. These also run on memcached, where an eviction, a flush
// or a restart can take their state away: [Client.Update], [UpdateJSON], [Counter],
// [Client.Claim], [Client.Transition], [Stock], [Mutex], [Limiter] and
// [Client.Watch]. These need memcas, and give [errors.ErrUnsupported] elsewhere:
// [Client.Txn], [Hold], [RWMutex], [MultiMutex], [Semaphore], [Pool], [Queue] and
// [TokenBucket].
//
// A write that fails has changed nothing, unless its error is [ErrOutcomeUnknown].
// On memcas, a write to a pinned key is repeated until it has an answer, and counts
// once. Its outcome is unknown only if its context ends first.
//
// All types but [Batch] are safe for use by many goroutines.
package client
