package main

import (
	"bytes"
	"fmt"
	"image/color"
	"os"
	"path/filepath"
	"strings"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// window is the number of steps over which a plotted loss is averaged.
const window = 5

// colors are those of the curves, in order.
var colors = []color.RGBA{{G: 0x72, B: 0xb2, A: 0xff}, {R: 0xd5, G: 0x5e, A: 0xff}, {G: 0x9e, B: 0x73, A: 0xff}}

// newCanvas returns a canvas in the format that path's extension names, if its folder exists.
func newCanvas(path string) (vg.CanvasWriterTo, error) {
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return nil, fmt.Errorf("cannot plot to %s: %w", path, err)
	}
	format := strings.ToLower(strings.TrimPrefix(filepath.Ext(path), "."))
	canvas, err := draw.NewFormattedCanvas(10*vg.Inch, 4*vg.Inch, format)
	if err != nil {
		return nil, fmt.Errorf("cannot plot to %s; want a name that ends in one of %v", path, draw.Formats())
	}
	return canvas, nil
}

// saveCSV writes a line for each step of each result, with its loss as it was, not averaged.
func saveCSV(path string, results []result) error {
	text := []byte("optimizer,step,seconds,loss\n")
	for _, r := range results {
		for step, loss := range r.losses {
			text = fmt.Appendf(text, "%s,%d,%.6f,%.6g\n", r.name, step+1, r.seconds[step], loss)
		}
	}
	return os.WriteFile(path, text, 0o644)
}

// savePlot draws the losses against steps and, beside that, against time.
func savePlot(path string, results []result) error {
	bySteps, err := lossPlot("steps", results, func(_ result, step int) float64 { return float64(step + 1) })
	if err != nil {
		return err
	}
	byTime, err := lossPlot("seconds", results, func(r result, step int) float64 { return r.seconds[step] })
	if err != nil {
		return err
	}
	canvas, err := newCanvas(path)
	if err != nil {
		return err
	}
	const pad = vg.Inch / 6
	tiles := draw.Tiles{Rows: 1, Cols: 2, PadX: 2 * pad, PadTop: pad, PadBottom: pad, PadLeft: pad, PadRight: pad}
	for i, p := range []*plot.Plot{bySteps, byTime} {
		p.Draw(tiles.At(draw.New(canvas), i, 0))
	}
	var file bytes.Buffer
	if _, err := canvas.WriteTo(&file); err != nil {
		return err
	}
	return os.WriteFile(path, file.Bytes(), 0o644)
}

func lossPlot(unit string, results []result, x func(r result, step int) float64) (*plot.Plot, error) {
	p := plot.New()
	p.X.Label.Text, p.Y.Label.Text = unit, fmt.Sprintf("training loss, mean of %d steps", window)
	p.Legend.Top = true
	p.Add(plotter.NewGrid())
	for i, r := range results {
		points := make(plotter.XYs, len(r.losses))
		for step := range points {
			recent := r.losses[max(0, step+1-window) : step+1]
			points[step] = plotter.XY{X: x(r, step), Y: stat.Mean(recent, nil)}
		}
		line, err := plotter.NewLine(points)
		if err != nil {
			return nil, fmt.Errorf("%s has diverged; lower its learning rate: %w", r.name, err)
		}
		line.Color, line.Width = colors[i], 1.5
		p.Add(line)
		p.Legend.Add(r.name, line)
	}
	p.X.Min, p.Y.Min = 0, 0
	return p, nil
}
