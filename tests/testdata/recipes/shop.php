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
    $enter = function ($fence) use (&$last) {
        say('enter', $last = $fence);
        usleep(20000);
    };
    $jobs = [$enter, ...array_fill(0, $renewals, fn() => usleep($ttl * 250000)), fn($fence) => say('leave', $fence)];
    while (true) {
        say('wait', $key);
        if (withLock($mc, $key, $ttl, $jobs)) say('held', $last);
    }
}
