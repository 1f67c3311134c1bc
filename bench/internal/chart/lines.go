package chart

import (
	"io"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg/draw"
)

// Lines is a chart of one or more series over the same axes.
type Lines struct {
	Title, X, Y string
	LogY        bool
	Series      []Series
}

// A Series is one line. It is in the legend if it has a name.
type Series struct {
	Name   string
	points plotter.XYs
}

// Add appends a point to the line.
func (s *Series) Add(x, y float64) { s.points = append(s.points, plotter.XY{X: x, Y: y}) }

// Write writes the chart as SVG.
func (l Lines) Write(w io.Writer) error {
	p := newPlot(l.Title, l.X, l.Y)
	addGrid(p)
	for i, series := range l.Series {
		line, dots, err := plotter.NewLinePoints(series.points)
		if err != nil {
			return err
		}
		line.Color = palette[i%len(palette)]
		line.Width = 1.5
		dots.GlyphStyle = draw.GlyphStyle{Color: line.Color, Radius: 2, Shape: draw.CircleGlyph{}}
		p.Add(line, dots)
		if series.Name != "" {
			p.Legend.Add(series.Name, line)
		}
	}
	p.Legend.Top, p.Legend.Left = true, true
	p.Legend.XOffs = 8
	p.X.Min = 0
	if l.LogY {
		p.Y.Min /= 2
		p.Y.Max *= 8 // This leaves room for the legend.
		p.Y.Scale = plot.LogScale{}
		p.Y.Tick.Marker = plainTicks{plot.LogTicks{}}
	} else {
		p.Y.Min = 0
		p.Y.Max = max(p.Y.Max*1.1, 1)
	}
	return writeSVG(w, p, chartHeight)
}
