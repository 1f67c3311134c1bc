package bench

import (
	"errors"
	"fmt"
	"image/color"
	"io"
	"math"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

const (
	chartWidth  = 8 * vg.Inch
	chartHeight = 4 * vg.Inch
)

var (
	// palette holds colours that colour-blind readers can tell apart.
	palette = []color.Color{
		color.RGBA{0x00, 0x72, 0xb2, 0xff}, color.RGBA{0xe6, 0x9f, 0x00, 0xff},
		color.RGBA{0x00, 0x9e, 0x73, 0xff}, color.RGBA{0xcc, 0x79, 0xa7, 0xff},
	}
	gridColor = color.Gray{0xdd}
	chartFont = font.Font{Typeface: "Liberation", Variant: "Sans", Size: 10}
)

func newChart(title, x, y string) *plot.Plot {
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = title, x, y
	for _, style := range []*text.Style{&p.X.Label.TextStyle, &p.Y.Label.TextStyle, &p.X.Tick.Label, &p.Y.Tick.Label, &p.Legend.TextStyle} {
		style.Font = chartFont
	}
	p.Title.TextStyle.Font, p.Title.Padding = font.From(chartFont, 13), 10
	p.X.Tick.Marker, p.Y.Tick.Marker = plainTicks{plot.DefaultTicks{}}, plainTicks{plot.DefaultTicks{}}
	return p
}

func addGrid(p *plot.Plot) *plotter.Grid {
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = gridColor, gridColor
	p.Add(grid)
	return grid
}

// plainTicks words a ticker's labels as the tables do.
type plainTicks struct{ plot.Ticker }

func (t plainTicks) Ticks(low, high float64) []plot.Tick {
	ticks := t.Ticker.Ticks(low, high)
	for i, tick := range ticks {
		if label := figure(tick.Value); !tick.IsMinor() {
			if strings.Contains(label, ".") {
				label = strings.TrimSuffix(strings.TrimRight(label, "0"), ".")
			}
			ticks[i].Label = label
		}
	}
	return ticks
}

func writeSVG(w io.Writer, p *plot.Plot, height vg.Length) error {
	const margin = 12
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
	// The layout is for Liberation Sans, which few browsers have. These share its widths.
	_, err = io.WriteString(w, strings.ReplaceAll(svg.String(), "font-family:Liberation Sans", "font-family:Liberation Sans,Arial,Helvetica,sans-serif"))
	return err
}

func addLine(p *plot.Plot, points plotter.XYs, shade color.Color) (*plotter.Line, error) {
	line, dots, err := plotter.NewLinePoints(points)
	if err != nil {
		return nil, err
	}
	line.Color, line.Width = shade, 1.5
	dots.GlyphStyle = draw.GlyphStyle{Color: shade, Radius: 2, Shape: draw.CircleGlyph{}}
	p.Add(line, dots)
	return line, nil
}

// Chart writes throughput over time as SVG.
func (r *Report) Chart(w io.Writer) error {
	p := newChart("Throughput: "+string(r.Workload)+", "+r.Protocol, "seconds", "operations per second")
	addGrid(p)
	var points plotter.XYs
	for _, s := range r.Timeline {
		points = append(points, plotter.XY{X: s.Seconds, Y: s.Throughput})
	}
	if _, err := addLine(p, points, palette[0]); err != nil {
		return err
	}
	p.X.Min, p.Y.Min, p.Y.Max = 0, 0, max(p.Y.Max*1.1, 1)
	return writeSVG(w, p, chartHeight)
}

// Chart writes latency against throughput as SVG.
func (c Curve) Chart(w io.Writer) error {
	p := newChart("Latency against load", "operations per second", "microseconds")
	addGrid(p)
	for i, series := range (Latency{}).percentiles()[:len(palette)] {
		var points plotter.XYs
		for _, r := range c {
			points = append(points, plotter.XY{X: r.Throughput, Y: max(r.Latency.percentiles()[i].micros, 1)})
		}
		line, err := addLine(p, points, palette[i])
		if err != nil {
			return err
		}
		p.Legend.Add(series.name, line)
	}
	p.Legend.Top, p.Legend.Left, p.Legend.XOffs = true, true, 8
	p.X.Min, p.Y.Min, p.Y.Max = 0, p.Y.Min/2, p.Y.Max*8 // room for the legend
	p.Y.Scale, p.Y.Tick.Marker = plot.LogScale{}, plainTicks{plot.LogTicks{}}
	return writeSVG(w, p, chartHeight)
}

// Chart writes, as SVG, bars of the first server's lead in each trial's main figure.
func (r *Results) Chart(w io.Writer) error {
	const barWidth, gap, frame vg.Length = 14, 8, 90
	rows := slices.DeleteFunc(slices.Clone(r.Rows), func(row Row) bool {
		return !row.Main || !slices.ContainsFunc(row.Cells, func(c *Cell) bool { return c != nil && c.Lead > 0 })
	})
	if len(rows) == 0 {
		return errors.New("a chart of leads needs a trial that two servers ran")
	}
	slices.Reverse(rows) // the axis runs upwards
	peers := r.Servers[1:]
	title := r.Servers[0].Name + " against its peers"
	if len(peers) == 1 {
		title = strings.TrimSpace(r.Servers[0].Name + " against " + peers[0].Name + " " + peers[0].Version)
	}
	p := newChart(title, "times better, on a logarithmic scale", "")
	addGrid(p).Horizontal.Color = nil

	var labels []*plotter.Labels
	for i, peer := range peers {
		offset := barWidth * (vg.Length(len(peers)-1)/2 - vg.Length(i))
		bars, texts, err := leadBars(rows, i+1, barWidth, offset)
		if err != nil {
			return err
		}
		bars.Color = palette[i%len(palette)]
		p.Add(bars)
		labels = append(labels, texts)
		if len(peers) > 1 {
			p.Legend.Add(peer.Name+" "+peer.Version, bars)
		}
	}
	level, err := plotter.NewLine(plotter.XYs{{Y: -0.5}, {Y: float64(len(rows)) - 0.5}})
	if err != nil {
		return err
	}
	level.Color = color.Gray{0x55}
	p.Add(level)
	for _, texts := range labels {
		p.Add(texts)
	}

	var names []string
	for _, row := range rows {
		names = append(names, row.Trial+": "+row.Metric.Name)
	}
	p.NominalY(names...)
	p.Y.Padding = gap
	p.Y.Min -= 0.4 * float64(len(peers)-1) // room for the legend
	p.X.Max, p.X.Tick.Marker = max(p.X.Max*1.05, math.Log10(2)), plot.TickerFunc(ratioTicks)
	return writeSVG(w, p, frame+vg.Length(len(rows))*(barWidth*vg.Length(len(peers))+gap))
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

// leadBars returns a bar and a label for each row's lead over one server. A
// bar is the lead's logarithm, so it starts from level, a loss points left, and
// one large lead does not flatten the rest.
func leadBars(rows []Row, server int, width, offset vg.Length) (*plotter.BarChart, *plotter.Labels, error) {
	leads := make(plotter.Values, len(rows))
	var texts plotter.XYLabels
	for y, row := range rows {
		if cell := row.Cells[server]; cell != nil && cell.Lead > 0 {
			leads[y] = math.Log10(cell.Lead)
			texts.XYs = append(texts.XYs, plotter.XY{X: max(leads[y], 0), Y: float64(y)})
			texts.Labels = append(texts.Labels, figure(cell.Lead)+"x")
		}
	}
	bars, err := plotter.NewBarChart(leads, width)
	if err != nil {
		return nil, nil, err
	}
	bars.Horizontal, bars.Offset, bars.LineStyle.Width = true, offset, 0
	labels, err := plotter.NewLabels(texts)
	if err != nil {
		return nil, nil, err
	}
	labels.Offset = vg.Point{X: 4, Y: offset + 2}
	for i := range labels.TextStyle {
		labels.TextStyle[i].Font, labels.TextStyle[i].YAlign = chartFont, text.YCenter
	}
	return bars, labels, nil
}
