import contextlib, sys, time, uuid
from pymemcache.client.base import Client

RECIPE

mc = Client((sys.argv[1], int(sys.argv[2])))
mc.incr("pin:ready", 1)
while mc.get("pin:open") is None:
    time.sleep(0.005)
bought = 0
while buy(mc):
    bought += 1
    with lock(mc):
        mc.set("pin:ledger", mc.get("pin:ledger") + b"y", noreply=False)
print("bought", bought)
