package bench

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"io"
	"regexp"
	"slices"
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
	r := &Results{Servers: []Server{{Name: "a", Version: "1"}, {Name: "b<c", Version: "2"}, {Name: "d", Version: "3"}}}
	r.addTrial("get", [][]figures{rounds(4400, 1, 4000, 3600, 9000), rounds(1000), nil})
	return r
}

func TestResultsTables(t *testing.T) {
	var got strings.Builder
	for _, table := range sampleResults().Tables()[2:4] {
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
	report := &Report{Workload: Cache, Throughput: 100, Latency: Latency{P50: 1, P90: 2, P99: 30, P999: 400, Max: 5000}, Timeline: []Sample{{Seconds: 1, Throughput: 100}}}
	for want, chart := range map[string]func(io.Writer) error{
		"4.00x b&lt;c": sampleResults().Chart,
		"seconds":      report.Chart,
		"p99.9":        Curve{report, {}}.Chart,
	} {
		var svg strings.Builder
		if err := chart(&svg); err != nil {
			t.Fatal(err)
		}
		var root struct{ XMLName xml.Name }
		err := xml.Unmarshal([]byte(svg.String()), &root)
		if err != nil || root.XMLName.Local != "svg" || !strings.Contains(svg.String(), ">"+want+"<") {
			t.Errorf("the chart with %q is %.200q, %v", want, &svg, err)
		}
	}
}

func TestHeadlineShowsTheLeadOverEachPeerAtItsBest(t *testing.T) {
	cache := &Results{Processor: "Z80", Servers: []Server{{Name: "memcas"}, {Name: "memcached", Version: "1.6"}}}
	cache.Add("batch-get", perCPU, 0, []float64{50})
	cache.Add("batch-get", perCPU, 1, []float64{10})
	cache.Add("client-get-64", overGomemcache, 0, []float64{6})
	pinned := &Results{Processor: "Z80", Servers: []Server{{Name: "memcas"}, {Name: "etcd"}, {Name: "etcd, multiplexed"}, {Name: "memcas, released"}}}
	for server, rate := range []float64{80, 10, 20, 40} {
		pinned.Add("cluster-write", throughput, server, []float64{rate})
	}
	saved, err := json.Marshal(pinned)
	if err != nil {
		t.Fatal(err)
	}
	pinned, err = ReadResults(bytes.NewReader(saved))
	if err != nil {
		t.Fatal(err)
	}
	var svg strings.Builder
	if err := Headline(&svg, cache, pinned); err != nil {
		t.Fatal(err)
	}
	bars := regexp.MustCompile(`[\d.]+x \w+`).FindAllString(svg.String(), -1)
	if want := []string{"5.00x memcached", "4.00x etcd", "6.00x gomemcache"}; !slices.Equal(bars, want) {
		t.Errorf("the bars are %q, want %q", bars, want)
	}
	if !strings.Contains(svg.String(), ">Z80<") {
		t.Error("the chart does not name the processor")
	}
}

func TestReadResultsRefusesOtherJSON(t *testing.T) {
	for _, text := range []string{"", "[]", `{"workload": "cache"}`, `{"servers": [{}], "rows": [{"cells": []}]}`} {
		if _, err := ReadResults(strings.NewReader(text)); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
