package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/memcas/memcas/bench/internal/driver"
)

// The methods of etcd's API, and the numbers of the fields that we use.
const (
	methodPut    = "/etcdserverpb.KV/Put"
	methodRange  = "/etcdserverpb.KV/Range"
	methodTxn    = "/etcdserverpb.KV/Txn"
	methodGrant  = "/etcdserverpb.Lease/LeaseGrant"
	methodStatus = "/etcdserverpb.Maintenance/Status"
	methodLock   = "/v3lockpb.Lock/Lock"
	methodUnlock = "/v3lockpb.Lock/Unlock"

	responseHeader, headerRevision = 1, 3
	requestKey, putValue           = 1, 2
	rangeEnd, rangeKVs             = 2, 2
	kvModRevision, kvValue         = 3, 5
	statusVersion                  = 2
	grantTTL, grantID              = 1, 2
	lockLease, lockOwnerKey        = 2, 2

	txnCompare, txnSuccess, txnFailure            = 1, 2, 3
	txnSucceeded, txnResponses                    = 2, 3
	compareTarget, compareKey, compareModRevision = 2, 3, 6
	opRange, opPut                                = 1, 2

	targetModRevision = 2 // a value of compareTarget
)

// etcd runs on default settings.
type etcd struct{ program string }

func (e etcd) command(g *group, i int) []string {
	var members []string
	for node, peer := range g.peers {
		members = append(members, fmt.Sprintf("etcd%d=http://%s", node, peer))
	}
	url, peerURL := "http://"+g.addrs[i], "http://"+g.peers[i]
	return []string{
		e.program, "--name", fmt.Sprint("etcd", i), "--data-dir", g.dataDir(i), "--initial-cluster", strings.Join(members, ","),
		"--listen-client-urls", url, "--advertise-client-urls", url, "--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL,
		"--log-level", "error", // Under load, it would log each slow request.
	}
}

func (etcd) open(conn *driver.Conn) error { return conn.AddLayer(newGRPCLayer) }

func (etcd) version(ctx context.Context, conn *driver.Conn) (string, error) {
	response, err := call(ctx, conn, methodStatus, nil)
	return string(response.bytes(statusVersion)), err
}

// call makes one call. The response lasts until the next use of conn.
func call(ctx context.Context, conn *driver.Conn, method string, request message) (response message, err error) {
	conn.Out = appendCall(conn.Out[:0], method, request)
	err = conn.Exchange(ctx, func(buf []byte) (n int, last bool, err error) {
		response, n = parseResponse(buf)
		return n, true, nil
	})
	return response, err
}

func (etcd) keyValue() keyValueProtocol { return new(etcdProtocol) }

type etcdProtocol struct{ request message }

func (p *etcdProtocol) appendSet(dst, key, value []byte) ([]byte, error) {
	p.request = p.request[:0].withBytes(requestKey, key).withBytes(putValue, value)
	return appendCall(dst, methodPut, p.request), nil
}

func (*etcdProtocol) parseSet(buf []byte) (int, error) {
	_, n := parseResponse(buf)
	return n, nil
}

// appendGet appends a linearizable read, which is etcd's default.
func (p *etcdProtocol) appendGet(dst, key []byte) ([]byte, error) {
	p.request = p.request[:0].withBytes(requestKey, key)
	return appendCall(dst, methodRange, p.request), nil
}

func (*etcdProtocol) parseGet(buf []byte) ([]byte, int, error) {
	response, n := parseResponse(buf)
	return response.bytes(rangeKVs).bytes(kvValue), n, nil
}

// etcdLock uses etcd's lock service. That runs the Mutex of etcd's client library
// inside the server, which saves the round trips of a watch.
type etcdLock struct{ fence fence }

func newEtcdLock() workload { return new(etcdLock) }

// lockers is the number of leases that Prepare grants: one for each client.
const lockers = 16

func (*etcdLock) Prepare(ctx context.Context, conn *driver.Conn) error {
	const ttlSeconds = 3600
	for i := range uint64(lockers) {
		request := message{}.withNumber(grantTTL, ttlSeconds).withNumber(grantID, i+1)
		if _, err := call(ctx, conn, methodGrant, request); err != nil {
			return err
		}
	}
	return nil
}

func (l *etcdLock) Script(i int) driver.Script {
	return &etcdLocker{fence: &l.fence, lock: message{}.withBytes(requestKey, lockKey).withNumber(lockLease, uint64(i+1))}
}

func (*etcdLock) Verify(ctx context.Context, conn *driver.Conn) error {
	// Each holder and waiter has a key that starts with the lock's name and a slash.
	request := message{}.withBytes(requestKey, lockKey).withBytes(rangeEnd, fmt.Appendf(nil, "%s%c", lockKey, '/'+1))
	response, err := call(ctx, conn, methodRange, request)
	if err == nil && response.bytes(rangeKVs) != nil {
		return errStillLocked
	}
	return err
}

type etcdLocker struct {
	fence  *fence
	lock   message
	unlock message // empty unless it holds the lock
}

func (e *etcdLocker) Underway() bool { return len(e.unlock) > 0 }

func (e *etcdLocker) Request(dst []byte) ([]byte, int, error) {
	if e.Underway() {
		return appendCall(dst, methodUnlock, e.unlock), 0, nil
	}
	return appendCall(dst, methodLock, e.lock), 1, nil
}

func (e *etcdLocker) Reply(buf []byte, c *driver.Counts) (int, bool, error) {
	response, n := parseResponse(buf)
	switch {
	case n == 0:
		return 0, false, nil
	case e.Underway():
		e.unlock = e.unlock[:0]
		return counted(c, n, nil)
	}
	e.unlock = e.unlock.withBytes(requestKey, response.bytes(lockOwnerKey))
	return n, true, e.fence.check(response.bytes(responseHeader).number(headerRevision))
}

// etcdCounter raises a counter by transactions, since etcd has no increment. One
// that fails returns the present value, which saves the next one a read.
type etcdCounter struct{ confirmed int64 }

func (*etcdCounter) Prepare(ctx context.Context, conn *driver.Conn) error {
	return setKey(ctx, conn, new(etcdProtocol), counterKey, []byte("0"))
}

func (e *etcdCounter) Script(int) driver.Script { return &etcdUpdater{counter: e} }

func (e *etcdCounter) Verify(ctx context.Context, conn *driver.Conn) error {
	return checkCounter(ctx, conn, new(etcdProtocol), e.confirmed)
}

type etcdUpdater struct {
	counter  *etcdCounter
	revision uint64 // at which the counter had the value
	value    int64
	lost     bool // the last attempt
}

func (u *etcdUpdater) Underway() bool { return u.lost }

func (u *etcdUpdater) Request(dst []byte) ([]byte, int, error) {
	unchanged := message{}.withNumber(compareTarget, targetModRevision).withBytes(compareKey, counterKey).withNumber(compareModRevision, u.revision)
	get := message{}.withBytes(requestKey, counterKey)
	put := message{}.withBytes(requestKey, counterKey).withBytes(putValue, strconv.AppendInt(nil, u.value+1, 10))
	request := message{}.withBytes(txnCompare, unchanged).
		withBytes(txnSuccess, message{}.withBytes(opPut, put)).
		withBytes(txnFailure, message{}.withBytes(opRange, get))
	return appendCall(dst, methodTxn, request), 1, nil
}

func (u *etcdUpdater) Reply(buf []byte, c *driver.Counts) (int, bool, error) {
	response, n := parseResponse(buf)
	if n == 0 {
		return 0, false, nil
	}
	u.lost = response.number(txnSucceeded) == 0
	if !u.lost {
		u.revision = response.bytes(responseHeader).number(headerRevision)
		u.value++
		u.counter.confirmed++
		return counted(c, n, nil)
	}
	kv := response.bytes(txnResponses).bytes(opRange).bytes(rangeKVs)
	u.revision = kv.number(kvModRevision)
	var err error
	u.value, err = strconv.ParseInt(string(kv.bytes(kvValue)), 10, 64)
	return n, true, err
}
