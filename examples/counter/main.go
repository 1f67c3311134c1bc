// Counter has 64 goroutines add to one number in three ways, on a server of its
// own. Plain get and set lose updates. The other two ways lose none.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/examples/internal/demo"
)

const (
	goroutines = 64
	additions  = 20_000
)

var ways = []struct {
	name   string
	addOne func(ctx context.Context, c *client.Client, key string) error
}{
	{"get, then set", getThenSet},
	{"Update (gets, then cas)", update},
	{"Counter", counter},
}

// getThenSet is wrong: it overwrites whatever was added since the get.
func getThenSet(ctx context.Context, c *client.Client, key string) error {
	item, err := c.Get(ctx, key)
	if err != nil {
		return err
	}
	n, err := strconv.Atoi(string(item.Value))
	if err != nil {
		return err
	}
	item.Value = []byte(strconv.Itoa(n + 1))
	return c.Set(ctx, item, client.Forever)
}

// update starts again whenever somebody else wrote first.
func update(ctx context.Context, c *client.Client, key string) error {
	_, err := client.UpdateJSON(ctx, c, key, client.Forever, func(n *int) error {
		*n++
		return nil
	})
	return err
}

// counter sends the additions of many goroutines in one request.
func counter(ctx context.Context, c *client.Client, key string) error {
	_, err := c.Counter(key, client.Forever).Add(ctx, 1)
	return err
}

func main() {
	if err := demo.Run(compare); err != nil {
		log.Fatal(err)
	}
}

func compare(c *client.Client) error {
	ctx := context.Background()
	fmt.Printf("%d goroutines add 1 to a counter, %d times in all.\n\n", goroutines, additions)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "way\tcounted\tlost\tretries\tadditions/s")
	for _, way := range ways {
		key := c.Key("visits")
		if err := c.Set(ctx, client.Item{Key: key, Value: []byte("0")}, client.Forever); err != nil {
			return err
		}
		before, err := conflicts(ctx, c)
		if err != nil {
			return err
		}
		start := time.Now()
		err = demo.RunJobs(ctx, goroutines, additions, func(ctx context.Context, _ int) error {
			return way.addOne(ctx, c, key)
		})
		if err != nil {
			return err
		}
		rate := additions / time.Since(start).Seconds()
		after, err := conflicts(ctx, c)
		if err != nil {
			return err
		}
		counted, err := c.Counter(key, client.Forever).Value(ctx)
		if err != nil {
			return err
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%.0f\n", way.name, counted, additions-counted, after-before, rate)
	}
	return table.Flush()
}

// conflicts asks the server how many compare-and-swaps it has refused.
func conflicts(ctx context.Context, c *client.Client) (int, error) {
	stats, err := c.Stats(ctx, c.Servers()[0], "")
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(stats["cas_badval"])
}
