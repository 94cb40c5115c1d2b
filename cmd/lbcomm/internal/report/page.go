package report

import (
	"embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"time"

	"github.com/lbcomm/lbcomm/internal/runs"
)

//go:embed page.html page.css timeline.js
var assets embed.FS

// Opening is how the pages of every release start.
const Opening = `<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="generator" content="lbcomm report`

// WriteHTML writes the page. Package html/template keeps users' names text.
func (r *Report) WriteHTML(w io.Writer) error {
	page, err := template.New("page.html").Funcs(template.FuncMap{
		"duration": formatDuration, "bytes": formatBytes, "runs": runs.Of, "count": formatCount,
		"percent": percent[time.Duration], "heat": percent[int64],
		"style":  asset[template.CSS],
		"script": asset[template.JS],
	}).ParseFS(assets, "page.html")
	if err != nil {
		return err
	}
	return page.Execute(w, r)
}

func asset[T ~string](name string) (T, error) {
	text, err := assets.ReadFile(name)
	return T(text), err
}

func percent[N ~int64](part, whole N) float64 {
	return math.Round(1000*float64(part)/float64(max(1, whole))) / 10
}

func formatDuration(d time.Duration) string { return scaled(float64(d), 1000, "ns", "µs", "ms", "s") }

func formatBytes(n int64) string { return scaled(float64(n), 1024, "B", "KiB", "MiB", "GiB", "TiB") }

// scaled gives x to three digits or more, in the largest unit that it fills.
func scaled(x, factor float64, units ...string) string {
	for ; x >= factor && len(units) > 1; units = units[1:] {
		x /= factor
	}
	if x >= 100 {
		return fmt.Sprintf("%.0f %s", x, units[0])
	}
	return fmt.Sprintf("%.3g %s", x, units[0])
}

func formatCount(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
