package chart

import (
	"fmt"
	"image/color"
	"io"
	"math"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/memcas/memcas/bench/internal/table"
)

// Leads is a bar chart of how many times better one thing is than others. The scale
// is logarithmic, so a bar starts at 1x, a loss points left, and one large lead
// does not flatten the rest.
type Leads struct {
	Title, Note string
	Groups      []Group
}

// A Group is some rows under an optional heading.
type Group struct {
	Heading string
	Rows    []Row
}

// A Row is one kind of work, with a bar for each peer.
type Row struct {
	Label string
	Bars  []Bar
}

// A Bar is a lead over one peer. Bars of the same peer have the same colour.
type Bar struct {
	Peer string
	Lead float64
}

// These are heights in points, which are also the units of the vertical axis.
const barHeight, rowGap, headingHeight, frameHeight = 12, 6, 30, 100

// Write writes the chart as SVG.
func (l Leads) Write(w io.Writer) error {
	p := newPlot(l.Title, strings.TrimSpace("times better, on a logarithmic scale\n"+l.Note), "")
	addGrid(p).Horizontal.Color = nil
	bars := l.layOut()
	p.Add(bars)
	p.Y.Tick.Marker = plot.ConstantTicks(bars.rowLabels)
	p.Y.Tick.Length, p.Y.Tick.Width, p.Y.Width = 0, 0, 0
	p.Y.Min, p.Y.Max = bars.bottom, 0

	const labelRoom = 0.35 // of the width of the bars, for the text after the longest
	p.X.Min = bars.least
	p.X.Max = bars.most + labelRoom*(bars.most-bars.least)
	p.X.Tick.Marker = plot.TickerFunc(ratioTicks)
	return writeSVG(w, p, frameHeight-vg.Length(bars.bottom))
}

// A barPlotter holds the places of the bars and headings. y runs down from zero.
type barPlotter struct {
	bars        []placedBar
	headings    []plot.Tick
	rowLabels   []plot.Tick
	bottom      float64
	least, most float64 // logarithms of leads
}

type placedBar struct {
	Bar
	top   float64
	color color.Color
}

func (l Leads) layOut() *barPlotter {
	b := &barPlotter{most: math.Log10(2)}
	var peers []string
	y := 0.0
	for _, group := range l.Groups {
		if group.Heading != "" {
			y -= headingHeight
			b.headings = append(b.headings, plot.Tick{Value: y + rowGap, Label: group.Heading})
		}
		for _, row := range group.Rows {
			b.rowLabels = append(b.rowLabels, plot.Tick{Value: y - float64(len(row.Bars))*barHeight/2, Label: row.Label})
			for _, bar := range row.Bars {
				if !slices.Contains(peers, bar.Peer) {
					peers = append(peers, bar.Peer)
				}
				b.bars = append(b.bars, placedBar{Bar: bar, top: y, color: palette[slices.Index(peers, bar.Peer)%len(palette)]})
				b.least = min(b.least, math.Log10(bar.Lead))
				b.most = max(b.most, math.Log10(bar.Lead))
				y -= barHeight
			}
			y -= rowGap
		}
	}
	b.bottom = y
	return b
}

// Plot draws the bars, the line at 1x and the headings.
func (b *barPlotter) Plot(c draw.Canvas, p *plot.Plot) {
	toX, toY := p.Transforms(&c)
	style := p.X.Tick.Label
	style.XAlign, style.YAlign = text.XLeft, text.YCenter
	level := toX(0)
	for _, bar := range b.bars {
		end := toX(math.Log10(bar.Lead))
		top, bottom := toY(bar.top), toY(bar.top-barHeight+1)
		c.FillPolygon(bar.color, []vg.Point{{X: level, Y: top}, {X: end, Y: top}, {X: end, Y: bottom}, {X: level, Y: bottom}})
		c.FillText(style, vg.Point{X: max(end, level) + 4, Y: (top+bottom)/2 + 1}, table.Lead(bar.Lead)+" "+bar.Peer)
	}
	c.StrokeLine2(draw.LineStyle{Color: color.Gray{0x55}, Width: 1}, level, c.Min.Y, level, c.Max.Y)

	style.Font = font.From(chartFont, 12)
	style.YAlign = text.YBottom
	for _, heading := range b.headings {
		// A white band hides the grid behind the heading, which starts at the left margin.
		top, bottom := toY(heading.Value+headingHeight-rowGap), toY(heading.Value-rowGap/2)
		c.FillPolygon(color.White, []vg.Point{{X: margin, Y: top + 1}, {X: c.Max.X, Y: top + 1}, {X: c.Max.X, Y: bottom}, {X: margin, Y: bottom}})
		c.FillText(style, vg.Point{X: margin, Y: toY(heading.Value)}, heading.Label)
	}
}

// ratioTicks marks an axis of logarithms at 1x, 2x, 5x, 10x and so on.
func ratioTicks(low, high float64) (ticks []plot.Tick) {
	for power := math.Floor(low); power <= high; power++ {
		for _, digit := range []float64{1, 2, 5} {
			ticks = append(ticks, plot.Tick{Value: power + math.Log10(digit), Label: fmt.Sprintf("%gx", digit*math.Pow(10, power))})
		}
	}
	return ticks
}
