"""Drives a server with pymemcache. Usage: python.py HOST:PORT classic|pinned"""

import sys

from pymemcache.client.base import Client
from pymemcache.exceptions import MemcacheServerError


def expect(what, got, want):
    if got != want:
        sys.exit(f"{what}: got {got!r}, want {want!r}")


def classic(c):
    expect("set_many", c.set_many({"a": b"1", "empty": b""}), [])
    expect("get_many", c.get_many(["a", "absent", "empty"]), {"a": b"1", "empty": b""})
    expect("add of a present key", c.add("a", b"2"), False)
    expect("replace", c.replace("a", b"2"), True)
    expect("append", c.append("a", b"0"), True)
    expect("incr", c.incr("a", 5), 25)
    _, token = c.gets("a")
    expect("cas", c.cas("a", b"x", token), True)
    expect("cas with an old token", c.cas("a", b"y", token), False)
    expect("touch", c.touch("a", 100), True)
    c.set("quiet", b"q", noreply=True)
    expect("get after noreply", c.get("quiet"), b"q")
    try:
        c.set("a", b"x" * (2 << 20))
        sys.exit("a value of 2 MiB was stored")
    except MemcacheServerError as error:
        expect("too large", error.args[0], b"object too large for cache")
    expect("the stale value", c.get("a"), None)
    expect("delete", c.delete("quiet"), True)
    expect("stats", c.stats()[b"curr_items"], 1)
    expect("flush_all", c.flush_all(), True)
    expect("get after flush_all", c.get("empty"), None)


def pinned(c):
    c.set("pin:stock", b"1")
    sock = c.sock
    expect("the last one", c.decr("pin:stock", 1), 0)
    expect("sold out", c.decr("pin:stock", 1), None)
    expect("restock", c.incr("pin:stock", 2), 2)
    expect("the same connection", c.sock is sock, True)


host, port = sys.argv[1].split(":")
scenario = {"classic": classic, "pinned": pinned}[sys.argv[2]]
scenario(Client((host, int(port)), default_noreply=False, timeout=20))
