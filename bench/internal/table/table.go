// Package table lays out tables and the numbers in them.
package table

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// A Table is rows of cells. The first row is the heading, and the first column
// names the rows.
type Table [][]string

// String lays the table out for a terminal.
func (t Table) String() string { return t.layOut("", "  ", "") }

// Markdown lays the table out for a document.
func (t Table) Markdown() string {
	rule := append([]string{"---"}, slices.Repeat([]string{"---:"}, len(t[0])-1)...)
	return slices.Insert(slices.Clone(t), 1, rule).layOut("| ", " | ", " |")
}

// layOut puts names to the left and figures to the right, which a tabwriter cannot mix.
func (t Table) layOut(left, between, right string) string {
	widths := make([]int, len(t[0]))
	for _, row := range t {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var b strings.Builder
	for _, row := range t {
		fmt.Fprintf(&b, "%s%-*s", left, widths[0], row[0])
		for i, cell := range row[1:] {
			fmt.Fprintf(&b, "%s%*s", between, widths[i+1], cell)
		}
		b.WriteString(right + "\n")
	}
	return b.String()
}

var withCommas = message.NewPrinter(language.English)

// Figure writes x with commas, and with three digits if it is small.
func Figure(x float64) string {
	format := "%.0f"
	switch {
	case x < 10:
		format = "%.2f"
	case x < 100:
		format = "%.1f"
	}
	return withCommas.Sprintf(format, x)
}

// Whole writes n with commas.
func Whole(n int64) string { return withCommas.Sprint(n) }

// Percent writes part as a percentage of all.
func Percent(part, all int64) string { return Figure(100*float64(part)/float64(all)) + "%" }

// None stands in a cell that has no figure.
const None = "-"

// Median writes the median of some samples, and their spread if there are several.
func Median(median, spread float64, samples int) string {
	if samples == 1 {
		return Figure(median)
	}
	return fmt.Sprintf("%s %4s", Figure(median), fmt.Sprintf("±%.0f%%", 100*spread))
}

// Lead writes how many times better one figure is than another. Zero is none.
func Lead(lead float64) string {
	if lead == 0 {
		return None
	}
	return Figure(lead) + "x"
}
