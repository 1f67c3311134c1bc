import java.util.*;
import java.util.function.LongConsumer;
import net.spy.memcached.MemcachedClient;

// Runs the Java code of docs/recipes.md. recipes_languages_test.go describes the roles.
public class Shop extends Recipes {
    static void say(String event) {
        System.out.print("java " + event + "\n");
    }

    public static void main(String[] args) {
        try {
            run(args);
        } catch (Exception e) {
            e.printStackTrace();
        }
        System.exit(1); // the client's thread would keep the program alive
    }

    static void run(String[] args) throws Exception {
        MemcachedClient mc = connect(List.of(args[1].split(",")));
        int ttl = Integer.parseInt(args[2]);
        switch (args[0]) {
            case "buyer" -> {
                for (Scanner in = new Scanner(System.in); in.hasNext(); ) {
                    String buyer = in.next(), outcome = buy(mc, buyer);
                    transfer(mc, in.next(), in.next(), in.nextLong());
                    say("answer " + buyer + " " + outcome);
                }
            }
            case "worker" -> work(mc, ttl, buyer -> say("ship " + buyer));
            case "locker" -> runLocker(mc, args[3], ttl, Integer.parseInt(args[4]));
        }
    }

    static long lastFence;

    static void runLocker(MemcachedClient mc, String key, int ttl, int renewals) throws Exception {
        List<LongConsumer> jobs = new ArrayList<>();
        jobs.add(fence -> {
            lastFence = fence;
            say("enter " + fence);
            sleep(20);
        });
        jobs.addAll(Collections.nCopies(renewals, fence -> sleep(ttl * 250)));
        jobs.add(fence -> say("leave " + fence));
        while (true) {
            say("wait " + key);
            if (withLock(mc, key, ttl, jobs)) say("held " + lastFence);
        }
    }

    static void sleep(long millis) {
        try {
            Thread.sleep(millis);
        } catch (InterruptedException e) {
            throw new IllegalStateException(e);
        }
    }
}
