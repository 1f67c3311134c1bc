import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicInteger;
import net.spy.memcached.AddrUtil;
import net.spy.memcached.CASResponse;
import net.spy.memcached.CASValue;
import net.spy.memcached.ConnectionFactoryBuilder;
import net.spy.memcached.ConnectionFactoryBuilder.Protocol;
import net.spy.memcached.MemcachedClient;
import net.spy.memcached.auth.AuthDescriptor;
import net.spy.memcached.auth.PlainCallbackHandler;

/** Drives servers with spymemcached. Usage: Spy.java OPEN_ADDRESS LOGIN_ADDRESS USER PASSWORD */
public class Spy {
    static final int THREADS = 4, UPDATES = 200;

    public static void main(String[] args) throws Exception {
        // The client's threads would keep a failed run alive.
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        ConnectionFactoryBuilder text = new ConnectionFactoryBuilder();
        ConnectionFactoryBuilder sasl = new ConnectionFactoryBuilder()
            .setProtocol(Protocol.BINARY)
            .setAuthDescriptor(new AuthDescriptor(new String[] {"PLAIN"}, new PlainCallbackHandler(args[2], args[3])));
        count(text, args[0]);
        count(sasl, args[1]);
        sellOut(connect(text, args[0]));
        sellOut(connect(sasl, args[1]));
        surviveRefusals(connect(sasl, args[1]));
        System.exit(0);
    }

    static MemcachedClient connect(ConnectionFactoryBuilder how, String address) throws Exception {
        return new MemcachedClient(how.setOpTimeout(20_000).setAuthWaitTime(20_000).build(), AddrUtil.getAddresses(address));
    }

    /** Threads with a connection each race to create a counter, and then to raise it by gets and cas. */
    static void count(ConnectionFactoryBuilder how, String address) throws Exception {
        AtomicInteger creators = new AtomicInteger();
        List<Thread> threads = new ArrayList<>();
        for (int i = 0; i < THREADS; i++) {
            MemcachedClient client = connect(how, address);
            threads.add(new Thread(() -> {
                if (client.add("counter", 0, "0").getStatus().isSuccess()) {
                    creators.incrementAndGet();
                }
                for (int done = 0; done < UPDATES; ) {
                    CASValue<Object> seen = client.gets("counter");
                    String next = String.valueOf(Long.parseLong((String) seen.getValue()) + 1);
                    if (client.cas("counter", seen.getCas(), next) == CASResponse.OK) {
                        done++;
                    }
                }
            }));
        }
        threads.forEach(Thread::start);
        for (Thread thread : threads) {
            thread.join();
        }
        expect("adds that won", creators.get(), 1);
        expect("the counter", connect(how, address).get("counter"), String.valueOf(THREADS * UPDATES));
    }

    static void sellOut(MemcachedClient client) throws Exception {
        client.set("pin:stock", 0, "1").get();
        String connections = connectionsMade(client);
        expect("the last one", client.decr("pin:stock", 1), 0L);
        expect("sold out", client.decr("pin:stock", 1), -1L);
        expect("sold out, with a default", client.decr("pin:stock", 1, 5), -1L);
        expect("restock", client.incr("pin:stock", 2), 2L);
        expect("connections made", connectionsMade(client), connections);
    }

    /** After a lost connection, the client would cancel its other requests and pause for 2 s. */
    static void surviveRefusals(MemcachedClient client) throws Exception {
        String connections = connectionsMade(client);
        expect("a refused set", client.set("other", 0, "1").getStatus().getMessage(), "access denied");
        expect("a refused get", client.asyncGet("other").getStatus().getMessage(), "access denied");
        expect("a refused flush", client.flush().get(), false);
        expect("a get after them", client.get("pin:stock"), "2");
        expect("connections made", connectionsMade(client), connections);
    }

    static String connectionsMade(MemcachedClient client) {
        return Objects.requireNonNull(client.getStats().values().iterator().next().get("total_connections"));
    }

    static void expect(String what, Object got, Object want) {
        if (!want.equals(got)) {
            throw new AssertionError(what + ": got " + got + ", want " + want);
        }
    }
}
