package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/memcas/memcas/bench"
)

// An output prints results to standard output, and progress to a terminal.
type output struct {
	json, markdown bool
	chart          string // a file's path
	showing        bool   // a progress line
}

type tabular interface{ Tables() []bench.Table }

type charted interface {
	tabular
	Chart(io.Writer) error
}

func (o *output) addFlags(flags *pflag.FlagSet, chart string) {
	flags.BoolVar(&o.json, "json", false, "print JSON")
	flags.BoolVar(&o.markdown, "markdown", false, "print Markdown tables")
	if chart != "" {
		flags.StringVar(&o.chart, "chart", "", "also draw "+chart+" in this SVG `FILE`")
	}
}

// check finds what would otherwise fail only after a long run.
func (o *output) check() error {
	switch {
	case o.json && o.markdown:
		return errors.New("give --json or --markdown, not both")
	case o.chart == "":
		return nil
	case !strings.EqualFold(filepath.Ext(o.chart), ".svg"):
		return fmt.Errorf("--chart %q: want a name that ends in .svg", o.chart)
	}
	if _, err := os.Stat(filepath.Dir(o.chart)); err != nil {
		return fmt.Errorf("--chart: %w", err)
	}
	return nil
}

const eraseLine = "\r\x1b[K"

func (o *output) progress(line string) {
	if term.IsTerminal(int(os.Stderr.Fd())) {
		o.showing = true
		fmt.Fprint(os.Stderr, eraseLine, line)
	}
}

func (o *output) clearProgress() {
	if o.showing {
		o.showing = false
		fmt.Fprint(os.Stderr, eraseLine)
	}
}

func (o *output) print(result tabular) error {
	o.clearProgress()
	if o.json {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(result)
	}
	layOut := bench.Table.String
	if o.markdown {
		layOut = bench.Table.Markdown
	}
	var tables []string
	for _, t := range result.Tables() {
		tables = append(tables, layOut(t))
	}
	_, err := fmt.Print(strings.Join(tables, "\n"))
	return err
}

func (o *output) printWithChart(result charted) error {
	err := o.print(result)
	if err != nil || o.chart == "" {
		return err
	}
	var svg bytes.Buffer
	if err := result.Chart(&svg); err != nil {
		return fmt.Errorf("--chart: %w", err)
	}
	return os.WriteFile(o.chart, svg.Bytes(), 0o666)
}
