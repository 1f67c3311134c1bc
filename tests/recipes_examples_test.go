package tests

import (
	"os/exec"
	"regexp"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
)

func TestExamplesPrintExactCounts(t *testing.T) {
	t.Parallel()
	for example, rows := range map[string][]string{
		"counter": {`get, then set +\d+ +[1-9]\d* +0 `, `Update .* 20000 +0 `, `Counter +20000 +0 +0 `},
		"flashsale": {
			`Half .* leader is killed`, `  paid +500$`, `  reserved but not paid +[1-9]`, `  second ticket refused +500$`,
			`  buyers with a ticket +500$`, `  tickets left +0$`, `  orders shipped +500$`, `  orders waiting +0$`,
		},
	} {
		p := testbed.Start(t, exec.Command(testbed.Build(t, "./examples/"+example)))
		if code := p.WaitWithin(3 * time.Minute); code != 0 {
			t.Fatalf("%s ended with code %d", example, code)
		}
		table := p.Log()
		for _, row := range rows {
			if !regexp.MustCompile("(?m)^" + row).MatchString(table) {
				t.Errorf("%s has no row like %q:\n%s", example, row, table)
			}
		}
	}
}
