// Package chart draws line charts and bar charts as SVG.
package chart

import (
	"image/color"
	"io"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/memcas/memcas/bench/internal/table"
)

const (
	chartWidth  = 8 * vg.Inch
	chartHeight = 4 * vg.Inch
	margin      = 12 // points
)

var (
	// palette holds colours that colour-blind readers can tell apart.
	palette = []color.Color{
		color.RGBA{0x00, 0x72, 0xb2, 0xff}, color.RGBA{0xe6, 0x9f, 0x00, 0xff},
		color.RGBA{0x00, 0x9e, 0x73, 0xff}, color.RGBA{0xcc, 0x79, 0xa7, 0xff},
		color.RGBA{0x56, 0xb4, 0xe9, 0xff},
	}
	gridColor = color.Gray{0xdd}
	chartFont = font.Font{Typeface: "Liberation", Variant: "Sans", Size: 10}
)

func newPlot(title, x, y string) *plot.Plot {
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = title, x, y
	for _, style := range []*text.Style{&p.X.Label.TextStyle, &p.Y.Label.TextStyle, &p.X.Tick.Label, &p.Y.Tick.Label, &p.Legend.TextStyle} {
		style.Font = chartFont
	}
	p.Title.TextStyle.Font = font.From(chartFont, 13)
	p.Title.Padding = 10
	p.X.Tick.Marker, p.Y.Tick.Marker = plainTicks{plot.DefaultTicks{}}, plainTicks{plot.DefaultTicks{}}
	return p
}

func addGrid(p *plot.Plot) *plotter.Grid {
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = gridColor, gridColor
	p.Add(grid)
	return grid
}

// plainTicks writes a ticker's labels as the tables do.
type plainTicks struct{ plot.Ticker }

func (t plainTicks) Ticks(low, high float64) []plot.Tick {
	ticks := t.Ticker.Ticks(low, high)
	for i, tick := range ticks {
		if tick.IsMinor() {
			continue
		}
		label := table.Figure(tick.Value)
		if strings.Contains(label, ".") {
			label = strings.TrimSuffix(strings.TrimRight(label, "0"), ".")
		}
		ticks[i].Label = label
	}
	return ticks
}

func writeSVG(w io.Writer, p *plot.Plot, height vg.Length) error {
	canvas, err := draw.NewFormattedCanvas(chartWidth, height, "svg")
	if err != nil {
		return err
	}
	whole := draw.New(canvas)
	whole.SetColor(color.White) // readable on a dark page too
	whole.Fill(whole.Path())
	p.Draw(draw.Crop(whole, margin, -margin, margin, -margin))
	var svg strings.Builder
	if _, err := canvas.WriteTo(&svg); err != nil {
		return err
	}
	// The layout is for Liberation Sans, which few browsers have. The others have the same widths.
	_, err = io.WriteString(w, strings.ReplaceAll(svg.String(), "font-family:Liberation Sans", "font-family:Liberation Sans,Arial,Helvetica,sans-serif"))
	return err
}
