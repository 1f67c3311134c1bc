# Runs the Python code of docs/recipes.md. recipes_languages_test.go describes the roles.
import sys, time
from recipes import *

role, servers, ttl = sys.argv[1], sys.argv[2].split(","), int(sys.argv[3])
mc = connect(servers)


def say(*words):
    sys.stdout.write(" ".join(map(str, ("python",) + words)) + "\n")
    sys.stdout.flush()


if role == "buyer":
    for line in sys.stdin:
        buyer, source, target, amount = line.split()
        outcome = buy(mc, buyer)
        transfer(mc, source, target, int(amount))
        say("answer", buyer, outcome)
elif role == "worker":
    work(mc, ttl, lambda buyer: say("ship", buyer))
elif role == "locker":
    key, renewals = sys.argv[4], int(sys.argv[5])
    fences = []

    def enter(fence):
        fences[:] = [fence]
        say("enter", fence)
        time.sleep(0.02)

    jobs = [enter] + [lambda _: time.sleep(ttl / 4)] * renewals + [lambda fence: say("leave", fence)]
    while True:
        say("wait", key)
        if with_lock(mc, key, ttl, jobs):
            say("held", *fences)
