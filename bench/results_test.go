package bench

import (
	"encoding/xml"
	"io"
	"strings"
	"testing"
)

func sampleResults() *Results {
	rounds := func(values ...float64) (all []figures) {
		for _, v := range values {
			all = append(all, figures{{throughput, v}, {p99, 1e6 / v}})
		}
		return all
	}
	return &Results{
		Servers: []Server{{Name: "a", Version: "1"}, {Name: "b<c", Version: "2"}, {Name: "d", Version: "3"}},
		Rows:    newRows("get", [][]figures{rounds(4400, 1, 4000, 3600, 9000), rounds(1000), nil}),
	}
}

func TestResultsTables(t *testing.T) {
	var got strings.Builder
	for _, table := range sampleResults().Tables()[1:3] {
		got.WriteString(table.Markdown())
	}
	const want = `| operations per second |          a |   b<c |    d | lead over b<c | lead over d |
| ---                   |       ---: |  ---: | ---: |          ---: |        ---: |
| get                   | 4,000 ±10% | 1,000 |    - |         4.00x |           - |
| p99 latency, µs |        a |   b<c |    d | lead over b<c | lead over d |
| ---             |     ---: |  ---: | ---: |          ---: |        ---: |
| get             | 250 ±10% | 1,000 |    - |         4.00x |           - |
`
	if got.String() != want {
		t.Errorf("got\n%swant\n%s", &got, want)
	}
}

func TestChartsAreSVG(t *testing.T) {
	report := &Report{Workload: Cache, Throughput: 100, Latency: Latency{1, 2, 30, 400, 5000}, Timeline: []Sample{{1, 100}}}
	for want, chart := range map[string]func(io.Writer) error{
		"4.00x":   sampleResults().Chart,
		"seconds": report.Chart,
		"p99.9":   Curve{report, {}}.Chart,
	} {
		var svg strings.Builder
		if err := chart(&svg); err != nil {
			t.Fatal(err)
		}
		var root struct{ XMLName xml.Name }
		if err := xml.Unmarshal([]byte(svg.String()), &root); err != nil || root.XMLName.Local != "svg" || !strings.Contains(svg.String(), ">"+want+"<") {
			t.Errorf("the chart with %q is %.200q, %v", want, &svg, err)
		}
	}
}
