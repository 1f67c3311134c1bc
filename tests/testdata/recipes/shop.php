<?php
// Runs the PHP code of docs/recipes.md. recipes_languages_test.go describes the roles.
require __DIR__ . '/recipes.php';

function say(...$words): void {
    echo 'php ' . implode(' ', $words) . "\n";
}

[, $role, $servers, $ttl] = $argv;
$mc = connect(array_map(fn($server) => explode(':', $server), explode(',', $servers)));

if ($role === 'buyer') {
    while ($line = fgets(STDIN)) {
        [$buyer, $source, $target, $amount] = explode(' ', trim($line));
        $outcome = buy($mc, $buyer);
        transfer($mc, $source, $target, $amount);
        say('answer', $buyer, $outcome);
    }
} elseif ($role === 'worker') {
    work($mc, $ttl, fn($buyer) => say('ship', $buyer));
} elseif ($role === 'locker') {
    [$key, $renewals] = array_slice($argv, 4);
    while (true) {
        say('wait', $key);
        $fence = lock($mc, $key, $ttl);
        say('enter', $fence);
        usleep(20000);
        for ($i = 0; $i < $renewals; $i++) {
            usleep($ttl * 250000);
            renew($mc, $key, $fence, $ttl);
        }
        say('leave', $fence);
        if (unlock($mc, $key, $fence)) say('held', $fence);
    }
}
