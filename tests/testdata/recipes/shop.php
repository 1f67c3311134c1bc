<?php
RECIPE

$mc = new Memcached();
$mc->setOption(Memcached::OPT_COMPRESSION, false);
$mc->addServer($argv[1], (int)$argv[2]);
$mc->increment('pin:ready');
while ($mc->get('pin:open') === false) usleep(5000);
for ($bought = 0; buy($mc); $bought++) {
    withLock($mc, fn() => $mc->set('pin:ledger', $mc->get('pin:ledger') . 'h'));
}
echo "bought $bought\n";
