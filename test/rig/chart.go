package main

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// The chart's layout, in pixels.
const (
	chartWidth = 860
	plotLeft   = 220
	plotRight  = 670
	plotTop    = 84
	rowHeight  = 21
)

// svg draws objmount's lead on each cloud, one workload a line, on a logarithmic scale.
func svg(rows []row) string {
	rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.leadText() == "" })
	least, most := -1.0, 2.0 // powers of two
	for _, row := range rows {
		best, _ := row.best()
		for _, own := range row.ours {
			power := math.Log2(best.Stored.Seconds() / own.Stored.Seconds())
			least, most = min(least, math.Floor(power)), max(most, math.Ceil(power))
		}
	}
	x := func(times float64) float64 {
		return plotLeft + (math.Log2(times)-least)/(most-least)*(plotRight-plotLeft)
	}
	bottom := plotTop + rowHeight*len(rows)

	var out strings.Builder
	draw := func(format string, args ...any) { fmt.Fprintf(&out, format+"\n", args...) }
	draw(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12" fill="#222" role="img">`, chartWidth, bottom+12)
	draw(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	draw(`<text x="12" y="24" font-size="15" font-weight="bold">objmount's speed relative to the fastest peer, on a simulated network</text>`)
	for i, cloud := range clouds {
		draw(`<circle cx="%d" cy="44" r="4.5" fill="%s"/><text x="%d" y="48">%s</text>`, 18+70*i, cloud.colour, 28+70*i, cloud.name)
	}
	draw(`<text x="%d" y="%d" fill="#666">slowest cloud, against</text>`, plotRight+20, plotTop-8)
	for power := least; power <= most; power++ {
		times, stroke := math.Exp2(power), "#ddd"
		if power == 0 {
			stroke = "#222"
		}
		draw(`<path d="M%.1f %dV%d" stroke="%s"/><text x="%.1f" y="%d" text-anchor="middle">%gx</text>`, x(times), plotTop, bottom, stroke, x(times), plotTop-8, times)
	}
	for i, row := range rows {
		y := plotTop + rowHeight*i + rowHeight/2
		best, _ := row.best()
		lead, _ := row.lead()
		if i > 0 && row.group != rows[i-1].group {
			draw(`<path d="M12 %dH%d" stroke="#ddd"/>`, y-rowHeight/2, chartWidth-12)
		}
		draw(`<text x="%d" y="%d" text-anchor="end">%s</text>`, plotLeft-12, y+4, html.EscapeString(row.title))
		draw(`<path d="M%.1f %dH%.1f" stroke="#bbb" stroke-width="11"/>`, x(1), y, x(lead))
		for j, cloud := range clouds {
			if own, ran := find(row.ours, cloud.mounter); ran {
				draw(`<circle cx="%.1f" cy="%d" r="4" fill="%s"/>`, x(best.Stored.Seconds()/own.Stored.Seconds()), y+3*(j-1), cloud.colour)
			}
		}
		draw(`<text x="%d" y="%d"><tspan font-weight="bold">%s</tspan> %s</text>`, plotRight+20, y+4, html.EscapeString(row.leadText()), html.EscapeString(program(best.Mounter)))
	}
	draw(`</svg>`)
	return out.String()
}
