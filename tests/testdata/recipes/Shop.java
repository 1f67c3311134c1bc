import java.util.UUID;
import net.spy.memcached.*;

public class Shop {
    RECIPE

    public static void main(String[] args) throws Exception {
        MemcachedClient mc = new MemcachedClient(AddrUtil.getAddresses(args[0] + ":" + args[1]));
        mc.incr("pin:ready", 1);
        while (mc.get("pin:open") == null) Thread.sleep(5);
        int bought = 0;
        for (; buy(mc); bought++) {
            withLock(mc, () -> {
                String ledger = (String) mc.get("pin:ledger");
                mc.set("pin:ledger", 0, ledger + "j").getStatus();
            });
        }
        System.out.println("bought " + bought);
        mc.shutdown();
    }
}
