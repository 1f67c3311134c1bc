import java.util.List;
import java.util.Scanner;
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
            case "locker" -> {
                for (String key = args[3]; ; ) {
                    say("wait " + key);
                    long fence = lock(mc, key, ttl);
                    say("enter " + fence);
                    Thread.sleep(20);
                    for (int i = 0; i < Integer.parseInt(args[4]); i++) {
                        Thread.sleep(ttl * 250);
                        renew(mc, key, fence, ttl);
                    }
                    say("leave " + fence);
                    if (unlock(mc, key, fence)) say("held " + fence);
                }
            }
        }
    }
}
