<?php
// Drives a server with php-memcached.
// Usage: php.php HOST:PORT classic|pinned|sessions|keys|denied text|binary [USER PASSWORD]

function expect(string $what, mixed $got, mixed $want): void
{
    if ($got !== $want) {
        fprintf(STDERR, "%s: got %s, want %s\n", $what, var_export($got, true), var_export($want, true));
        exit(1);
    }
}

function classic(Memcached $m): void
{
    $items = ['list' => [1, 'two' => 2.5], 'empty' => '', 'compressed' => str_repeat('abc', 50000)];
    expect('setMulti', $m->setMulti($items), true);
    expect('getMulti', $m->getMulti(['list', 'absent', 'empty', 'compressed']), $items);
    expect('add', $m->add('n', 10), true);
    expect('add of a present key', $m->add('n', 0), false);
    expect('increment', $m->increment('n', 5), 15);
    $token = $m->get('n', null, Memcached::GET_EXTENDED)['cas'];
    expect('cas', $m->cas($token, 'n', 16), true);
    expect('cas with an old token', $m->cas($token, 'n', 17), false);
    expect('its reason', $m->getResultCode(), Memcached::RES_DATA_EXISTS);
    expect('touch', $m->touch('n', 100), true);
    expect('delete', $m->delete('n'), true);
    expect('getVersion', substr(current($m->getVersion()), 0, 4), '1.6.');
    expect('getStats', current($m->getStats())['curr_items'], 3);
    expect('flush', $m->flush(), true);
    expect('get after flush', $m->get('list'), false);
}

function pinned(Memcached $m): void
{
    $m->set('pin:stock', 1);
    $connections = current($m->getStats())['total_connections'];
    expect('the last one', $m->decrement('pin:stock'), 0);
    expect('sold out', $m->decrement('pin:stock'), false);
    expect('restock', $m->increment('pin:stock', 2), 2);
    expect('connections made', current($m->getStats())['total_connections'], $connections);
}

function keys(Memcached $m): void
{
    $want = array_map(fn ($i) => "key$i", range(1, 500));
    $m->setMulti(array_fill_keys($want, 'x'));
    $got = $m->getAllKeys();
    sort($got, SORT_NATURAL);
    expect('getAllKeys', $got, $want);
}

function sessions(Memcached $m): void
{
    global $argv;
    ini_set('session.save_handler', 'memcached');
    ini_set('session.save_path', $argv[1]);
    ini_set('session.use_cookies', '0');
    ini_set('memcached.sess_binary_protocol', $argv[3] === 'binary' ? '1' : '0');
    ini_set('memcached.sess_sasl_username', $argv[4] ?? '');
    ini_set('memcached.sess_sasl_password', $argv[5] ?? '');
    $prefix = ini_get('memcached.sess_prefix');
    foreach ([1, 2, 3] as $visit) {
        session_id('visitor');
        expect('session_start', session_start(), true);
        expect('locked', $m->add("{$prefix}lock.visitor", 1), false);
        $_SESSION['visits'] = ($_SESSION['visits'] ?? 0) + 1;
        session_write_close();
        expect('the stored session', $m->get("{$prefix}visitor"), "visits|i:$visit;");
    }
    session_start();
    session_destroy();
    expect('the destroyed session', $m->get("{$prefix}visitor"), false);
}

function denied(Memcached $m): void
{
    foreach ([1, 2, 3] as $round) {
        expect('a refused set', $m->set('blog:a', $round), false);
        expect('a set after it', $m->set('shop:a', $round), true);
        expect('a refused get', $m->get('blog:a'), false);
        expect('a get after it', $m->get('shop:a'), $round);
    }
}

$m = new Memcached();
$m->setOption(Memcached::OPT_BINARY_PROTOCOL, $argv[3] === 'binary');
$m->setOption(Memcached::OPT_TCP_NODELAY, true);
if (isset($argv[4])) {
    $m->setSaslAuthData($argv[4], $argv[5]);
}
$m->addServer(...explode(':', $argv[1]));
$argv[2]($m);
