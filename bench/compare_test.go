package bench

import (
	"errors"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
)

func TestMain(m *testing.M) { os.Exit(testbed.Main(m)) }

func smallComparison(t *testing.T, commands ...string) Comparison {
	if runtime.GOOS != "linux" {
		t.Skip("compare needs Linux")
	}
	c := DefaultComparison()
	c.Rounds, c.Duration, c.Items, c.MemoryMiB = 1, 20*time.Millisecond, 2000, 8
	for _, command := range commands {
		c.Commands = append(c.Commands, strings.ReplaceAll(command, "MEMCAS", testbed.Command(t, "memcas")))
	}
	return c
}

func trialNames(c Comparison, suite string) (names []string) {
	c.Suites = []string{suite}
	for _, s := range c.chosenScenarios() {
		for _, t := range s.trials {
			names = append(names, t.name)
		}
	}
	return names
}

func TestSuitesCoverAllTrials(t *testing.T) {
	c := DefaultComparison()
	c.Trace = &Trace{requests: []request{{0, 1}}, keys: 1}
	got := trialNames(c, headline)
	if len(got) != len(headlineTrials) {
		t.Errorf("the headline has %v, want %v", got, headlineTrials)
	}
	var inSome []string
	for _, suite := range Suites()[:len(Suites())-1] {
		inSome = append(inSome, trialNames(c, suite)...)
	}
	slices.Sort(inSome)
	all := slices.Sorted(slices.Values(trialNames(c, everything)))
	if !slices.Equal(all, slices.Compact(inSome)) {
		t.Errorf("all is %v, but the suites add up to %v", all, inSome)
	}
}

// One trial of each sort, with a second server that has no binary protocol and no TLS.
func TestCompare(t *testing.T) {
	c := smallComparison(t, "MEMCAS", "plain: MEMCAS -B ascii -p {port} -m {mb} -c 4096")
	want := []string{
		"batch-get-binary", "batch-gets-cas", "batch-set-pinned", "client-set-64", "new-connections", "tls-batch", "value-1MB",
		"latency-evicting", "mutex-vs-spin-lock", "counter", "memory-churn", "miss-trace-4MiB",
	}
	c.Suites, c.Only = []string{everything}, regexp.MustCompile("^("+strings.Join(want, "|")+")$")
	c.Trace, c.TraceValueSize = &Trace{requests: []request{{0, noSize}, {1, 5}, {0, noSize}, {0, 7}}, keys: 2}, 10
	procs := runtime.GOMAXPROCS(0)
	results, err := Compare(t.Context(), c)
	if err != nil {
		t.Fatal(err)
	}
	if runtime.GOMAXPROCS(0) != procs {
		t.Errorf("GOMAXPROCS went from %d to %d", procs, runtime.GOMAXPROCS(0))
	}
	var got []string
	for _, row := range slices.DeleteFunc(results.Rows, func(r Row) bool { return !r.Main }) {
		got = append(got, row.Trial)
		lacks := row.Trial == "batch-get-binary" || row.Trial == "tls-batch"
		if row.Cells[0] == nil || (row.Cells[1] == nil) != lacks {
			t.Errorf("%s has the cells %v", row.Trial, row.Cells)
		} else if row.Metric == missed && (row.Cells[0].Median != 50 || row.Cells[1].Lead != 1) {
			t.Errorf("%s has %+v and %+v, want half missed by both", row.Trial, row.Cells[0], row.Cells[1])
		}
	}
	if !slices.Equal(got, want) || results.Servers[0].Name != "memcas" || results.Servers[1].Name != "plain" {
		t.Errorf("got %v for %+v, want %v", got, results.Servers, want)
	}
}

func TestCompareGoesOnWithoutAServerThatFails(t *testing.T) {
	c := smallComparison(t, "MEMCAS", "small: MEMCAS -I 10k")
	c.Suites, c.Only = []string{suiteLarge}, regexp.MustCompile("-4KB|-32KB")
	results, err := Compare(t.Context(), c)
	if err == nil || !strings.Contains(err.Error(), "value-32KB, small") || errors.Is(err, ErrWrong) || results == nil {
		t.Fatalf("got %v, %v", results, err)
	}
	for _, row := range results.Rows {
		if row.Cells[0] == nil || (row.Cells[1] == nil) != (row.Trial == "value-32KB") {
			t.Errorf("%s has the cells %v", row.Trial, row.Cells)
		}
	}
}

func TestCompareQuotesAServerThatDoesNotStart(t *testing.T) {
	_, err := Compare(t.Context(), smallComparison(t, "MEMCAS --no-such-flag"))
	if err == nil || !regexp.MustCompile(`exit status.* saying .*no-such-flag`).MatchString(err.Error()) {
		t.Errorf("got %v", err)
	}
}

func TestCompareRefusesAServerThatItCannotMeasure(t *testing.T) {
	_, err := Compare(t.Context(), smallComparison(t, `sh -c 'MEMCAS -p {port}; exit'`))
	if err == nil || !strings.Contains(err.Error(), "by exec") {
		t.Errorf("got %v", err)
	}
}

func TestCompareGivesNoSpeedForMisses(t *testing.T) {
	c := smallComparison(t, "MEMCAS -p {port} -m 2")
	c.Suites, c.Only = []string{suiteLarge}, regexp.MustCompile("-4KB")
	c.Duration = 300 * time.Millisecond
	results, err := Compare(t.Context(), c)
	if results != nil || err == nil || !strings.Contains(err.Error(), "had room for") {
		t.Errorf("got %v, %v", results, err)
	}
}
