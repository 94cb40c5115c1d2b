//go:build linux

package main

import (
	"bytes"
	"fmt"
	"image/color"
	"os"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
)

// plot draws the ratios of the repeated calls against the message size, on one scale.
func (r results) plot(path string) error {
	panels := [][]*plot.Plot{
		{newPanel("Allreduce, shared memory"), newPanel("Allreduce, TCP")},
		{newPanel("Other operations, shared memory"), newPanel("Other operations, TCP")},
	}
	low, high := 0.8, 2.0
	lines := map[*plot.Plot]int{}
	for _, s := range suites {
		var xys plotter.XYs
		for _, p := range r.compared(s) {
			if p.size > 0 && s.table == repeatedTable {
				xys = append(xys, plotter.XY{X: float64(p.size), Y: p.ratio})
				low, high = min(low, p.ratio), max(high, p.ratio)
			}
		}
		if len(xys) == 0 {
			continue
		}
		panel := panels[index(s.op != "allreduce")][index(s.transport == tcp)]
		line, marks, err := plotter.NewLinePoints(xys)
		if err != nil {
			return err
		}
		line.Color, line.Width = plotutil.DarkColors[lines[panel]], vg.Points(1.5)
		marks.Color, marks.Shape = line.Color, plotutil.Shape(lines[panel])
		lines[panel]++
		panel.Add(line, marks)
		panel.Legend.Add(strings.Replace(s.title, ", "+transportNames[s.transport], "", 1), line, marks)
	}

	image := vgimg.NewWith(vgimg.UseWH(13*vg.Inch, 8*vg.Inch), vgimg.UseDPI(110))
	const pad = 4 * vg.Millimeter
	for _, row := range panels {
		for _, panel := range row {
			panel.Y.Min, panel.Y.Max = low/1.1, high*1.5 // with room for the legend
		}
	}
	tiles := plot.Align(panels, draw.Tiles{Rows: 2, Cols: 2, PadX: pad, PadY: pad, PadTop: pad, PadBottom: pad, PadLeft: pad, PadRight: pad}, draw.New(image))
	for i, row := range panels {
		for j, panel := range row {
			panel.Draw(tiles[i][j])
		}
	}
	var png bytes.Buffer
	if _, err := (vgimg.PngCanvas{Canvas: image}).WriteTo(&png); err != nil {
		return err
	}
	return os.WriteFile(path, png.Bytes(), 0o666)
}

func index(second bool) int {
	if second {
		return 1
	}
	return 0
}

func newPanel(title string) *plot.Plot {
	p := plot.New()
	p.Title.Text, p.Y.Label.Text = title, "Best peer's time over lbcomm's"
	p.X.Scale, p.Y.Scale = plot.LogScale{}, plot.LogScale{}
	p.X.Min, p.X.Max = float64(standardSizes[0]), float64(standardSizes[len(standardSizes)-1])
	p.Legend.Top, p.Legend.Padding = true, vg.Points(2)
	p.X.Tick.Label.Font.Size = vg.Points(9)

	var sizes, ratios plot.ConstantTicks
	for _, size := range standardSizes {
		sizes = append(sizes, plot.Tick{Value: float64(size), Label: size.String()})
	}
	for ratio := 1.0 / 16; ratio <= 64; ratio *= 2 {
		ratios = append(ratios, plot.Tick{Value: ratio, Label: fmt.Sprintf("%gx", ratio)})
	}
	p.X.Tick.Marker, p.Y.Tick.Marker = sizes, ratios

	grid := plotter.NewGrid()
	grid.Horizontal.Color, grid.Vertical.Color = color.Gray{Y: 225}, color.Gray{Y: 225}
	level := plotter.NewFunction(func(float64) float64 { return 1 })
	level.Dashes = plotutil.Dashes(1)
	p.Add(grid, level)
	return p
}
