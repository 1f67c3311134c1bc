// Package client has safe counters, locks, stock and queues for memcas and
// memcached, on top of github.com/bradfitz/gomemcache.
//
//	c, err := client.New(client.Options{Servers: []string{"127.0.0.1:11211"}})
//	lease, err := c.Mutex("report", 10*time.Second).Lock(ctx)
//	defer lease.Unlock(ctx)
//	writeReport(lease.Context(), lease.Fence())
//
// The recipes are [Client.Update], [UpdateJSON], [Counter], [Client.Claim],
// [Client.Transition], [Stock], [Mutex], [Semaphore], [Pool], [Queue], [Limiter]
// and [Client.Watch]. Each takes a name, and keeps its state under the pinned
// key "pin:" + name, which memcas never evicts. The plain commands, such as
// [Client.Get] and [Client.Set], take a key and use it as it is.
//
// A write that fails has changed nothing, unless its error is
// [ErrOutcomeUnknown]: then it may have been applied, and the client does not
// repeat it. TTLs are rounded up to whole seconds, and there is no default:
// pass [Forever] for none.
//
// On memcached the recipes run on the classic commands and poll instead of
// waiting. There an eviction, a flush or a restart can take a held lock away.
//
// All types are safe for use by many goroutines.
package client
