package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// chart draws each ratio on a logarithmic axis: a dot for the median, a line for the spread, and a band for the target.
func chart(results []line) string {
	const (
		left, right, top, step = 440.0, 860.0, 56, 22
		least, most            = 1.0 / 4, 32.0
	)
	x := func(ratio float64) float64 {
		return left + (right-left)*math.Log(min(max(ratio, least), most)/least)/math.Log(most/least)
	}
	bottom := top + step*len(results)
	var svg strings.Builder
	draw := func(format string, args ...any) { _, _ = fmt.Fprintf(&svg, format+"\n", args...) }
	draw(`<svg xmlns="http://www.w3.org/2000/svg" width="920" height="%d" font-family="sans-serif" font-size="12">`, bottom+12)
	draw(`<rect width="100%%" height="100%%" fill="white"/>`)
	draw(`<text x="%.0f" y="20" text-anchor="end">Ours divided by the baseline. Dot: median. Line: spread. Green: within the target.</text>`, right)
	for i, r := range results {
		if r.target == noTarget {
			continue
		}
		from, to := left, x(r.target.ratio)
		if r.target.floor {
			from, to = to, right
		}
		draw(`<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="#d8efdb"/>`, from, top+i*step+2, to-from, step-4)
	}
	for ratio := least; ratio <= most; ratio *= 2 {
		draw(`<path d="M%.1f %dV%d" stroke="%s"/>`, x(ratio), top, bottom, map[bool]string{true: "#555", false: "#ccc"}[ratio == 1])
		draw(`<text x="%.1f" y="%d" text-anchor="middle">%g</text>`, x(ratio), top-8, ratio)
	}
	for i, r := range results {
		y := top + i*step + step/2
		colour := "#14532d"
		if r.missed() {
			colour = "#b91c1c"
		}
		draw(`<text x="%.0f" y="%d" text-anchor="end">%s <tspan fill="#666">/ %s</tspan></text>`, left-10, y+4, html.EscapeString(r.what), html.EscapeString(r.against))
		draw(`<path d="M%.1f %dH%.1f" stroke="%s" stroke-width="2"/>`, x(r.low), y, x(r.high), colour)
		draw(`<circle cx="%.1f" cy="%d" r="4" fill="%s"/>`, x(r.mid), y, colour)
		draw(`<text x="%.0f" y="%d" fill="%s">%.2f</text>`, right+10, y+4, colour, r.mid)
	}
	draw(`</svg>`)
	return svg.String()
}
