package tests

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/server/servertest"
)

func recipeMust(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func recipeClient(t *testing.T, servers ...string) *client.Client {
	t.Helper()
	c, err := client.New(client.Options{Servers: servers})
	recipeMust(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// recipeBlock returns the code in the given language from docs/recipes.md.
func recipeBlock(t *testing.T, language string) string {
	t.Helper()
	page, err := os.ReadFile("../docs/recipes.md")
	recipeMust(t, err)
	parts := strings.Split(string(page), "```"+language+"\n")
	if len(parts) != 2 {
		t.Fatalf("docs/recipes.md has %d blocks of %s, want 1", len(parts)-1, language)
	}
	code, _, _ := strings.Cut(parts[1], "```")
	return code
}

// recipeProgram puts the page's code into a program that uses it.
func recipeProgram(t *testing.T, language, name string) string {
	t.Helper()
	frame, err := os.ReadFile(filepath.Join("testdata/recipes", name))
	recipeMust(t, err)
	path := filepath.Join(t.TempDir(), name)
	recipeMust(t, os.WriteFile(path, []byte(strings.Replace(string(frame), "RECIPE", recipeBlock(t, language), 1)), 0o600))
	return path
}

// Four languages buy from one stock. Each writes its purchases into one ledger
// by get and set, which loses some unless their locks exclude each other.
func TestRecipesSharedByFourLanguages(t *testing.T) {
	t.Parallel()
	const tickets = 600
	java := testbed.Need(t, "java")
	testbed.Need(t, "javac")
	if _, err := os.Stat(scriptSpyJar); err != nil {
		testbed.Missing(t, err.Error())
	}
	shops := map[string][]string{
		"j": {java, "-XX:TieredStopAtLevel=1", "-cp", scriptSpyJar, recipeProgram(t, "java", "Shop.java")},
		"h": {scriptNeeds(t, "php", "-r", "new Memcached();"), recipeProgram(t, "php", "shop.php")},
		"y": {scriptNeeds(t, scriptPython, "-c", "import pymemcache"), recipeProgram(t, "python", "shop.py")},
	}
	addr, ctx := servertest.Start(t), t.Context()
	host, port, _ := net.SplitHostPort(addr)
	c := recipeClient(t, addr)
	stock, mutex := c.Stock("tickets"), c.Mutex("ledger-lock", 30*time.Second)
	recipeMust(t, stock.Create(ctx, tickets))
	recipeMust(t, c.Stock("ready").Create(ctx, 0))
	recipeMust(t, c.Set(ctx, client.Item{Key: "pin:ledger"}, client.Forever))
	running := make(map[string]*testbed.Process)
	for mark, args := range shops {
		running[mark] = testbed.Start(t, exec.Command(args[0], append(args[1:], host, port)...))
	}
	testbed.Eventually(t, "the shops to start", func() bool {
		ready, _ := c.Stock("ready").Left(ctx)
		return int(ready) == len(shops)
	})

	// While Go holds the lock, each shop can buy one ticket but not write it down.
	lease, err := mutex.Lock(ctx)
	recipeMust(t, err)
	recipeMust(t, c.Set(ctx, client.Item{Key: "pin:open", Value: []byte("1")}, client.Forever))
	testbed.Eventually(t, "each shop's first sale", func() bool {
		left, _ := stock.Left(ctx)
		return int(left) == tickets-len(shops)
	})
	recipeMust(t, lease.Unlock(ctx))

	for {
		if _, err = stock.Take(ctx, 1); errors.Is(err, client.ErrSoldOut) {
			break
		}
		recipeMust(t, err)
		lease, err := mutex.Lock(ctx)
		recipeMust(t, err)
		ledger, err := c.Get(ctx, "pin:ledger")
		recipeMust(t, err)
		ledger.Value = append(ledger.Value, 'g')
		recipeMust(t, errors.Join(c.Set(ctx, ledger, client.Forever), lease.Unlock(ctx)))
	}
	for mark, p := range running {
		if code := p.WaitWithin(time.Minute); code != 0 {
			t.Fatalf("%v ended with code %d", shops[mark], code)
		}
	}
	ledger, err := c.Get(ctx, "pin:ledger")
	recipeMust(t, err)
	if len(ledger.Value) != tickets {
		t.Errorf("the ledger has %d sales, want %d", len(ledger.Value), tickets)
	}
	for mark, p := range running {
		if want := fmt.Sprintf("bought %d\n", strings.Count(string(ledger.Value), mark)); !strings.Contains(p.Log(), want) {
			t.Errorf("%v did not say %q", shops[mark], want)
		}
	}
}
