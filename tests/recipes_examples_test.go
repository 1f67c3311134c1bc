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
		"counter":   {`get, then set +\d+ +[1-9]\d* +0 `, `Update .* 20000 +0 `, `Counter +20000 +0 +0 `},
		"flashsale": {`check, then act +\d+ +[1-9]`, `cas loop +100 +0 `, `lock +100 +0 `, `queue +100 +0 `, `Stock +100 +0 +10000 `},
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
