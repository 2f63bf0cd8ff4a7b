package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// target bounds the ratio of our figure to the baseline's.
type target struct {
	ratio float64
	floor bool
}

var noTarget target

func atLeast(ratio float64) target { return target{ratio, true} }
func atMost(ratio float64) target  { return target{ratio, false} }

func (t target) String() string {
	switch {
	case t == noTarget:
		return "none"
	case t.floor:
		return fmt.Sprintf("≥ %.2f", t.ratio)
	default:
		return fmt.Sprintf("≤ %.2f", t.ratio)
	}
}

// result is one line of the report. The figures of one repeat have the same index.
type result struct {
	what, unit, against string
	target              target
	ours, baseline      []float64
}

// line is a result as the table and the chart show it.
type line struct {
	what, unit, against string
	target              target
	// ours and baseline are the medians of the figures. mid, low and high are those of the repeats' ratios.
	ours, baseline, mid, low, high float64
}

func (r result) line() line {
	var ratios []float64
	for i := range r.ours {
		ratios = append(ratios, r.ours[i]/r.baseline[i])
	}
	return line{
		what: r.what, unit: r.unit, against: r.against, target: r.target,
		ours: median(r.ours), baseline: median(r.baseline),
		mid: median(ratios), low: slices.Min(ratios), high: slices.Max(ratios),
	}
}

// missed compares the target with the median, rounded as it is printed.
func (l line) missed() bool {
	mid := math.Round(l.mid*100) / 100
	if l.target.floor {
		return mid < l.target.ratio
	}
	return l.target != noTarget && mid > l.target.ratio
}

func (l line) verdict() string {
	switch {
	case l.target == noTarget:
		return "n/a"
	case l.missed():
		return "**no**"
	default:
		return "yes"
	}
}

var publishedLine = regexp.MustCompile(
	`(?m)^\| (.+) \| (.+) \| (\S+) \| (\S+), (.+) \| (\S+) \((\S+) to (\S+)\) \| (?:none|(\S) (\S+)) \| \S+ \|$`)

// withPublished merges lines into the table of a page. A line with a new label goes after the line before it.
func withPublished(page string, lines []line) []line {
	var all []line
	for _, cell := range publishedLine.FindAllStringSubmatch(page, -1) {
		number := func(i int) float64 {
			value, _ := strconv.ParseFloat(cell[i], 64)
			return value
		}
		all = append(all, line{
			what: cell[1], unit: cell[2], ours: number(3), baseline: number(4), against: cell[5],
			mid: number(6), low: number(7), high: number(8), target: target{number(10), cell[9] == "≥"},
		})
	}
	next := len(all)
	for _, l := range lines {
		sameLabel := func(old line) bool { return old.what == l.what && old.against == l.against }
		if i := slices.IndexFunc(all, sameLabel); i >= 0 {
			all = slices.Delete(all, i, i+1)
			next = i
		}
		all = slices.Insert(all, next, l)
		next++
	}
	return all
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

var publishedResults = regexp.MustCompile(`(?s)<!-- results -->.*<!-- end of results -->`)

func linesOf(results []result) []line {
	var lines []line
	for _, r := range results {
		lines = append(lines, r.line())
	}
	return lines
}

// save writes the table and its chart into _output/bench, or merges them into the page in docs.
func save(t controlplane.T, results []result, publish bool) {
	lines := linesOf(results)
	text := table(lines)
	dir := filepath.Join(controlplane.Root(t), "_output", "bench")
	if publish {
		dir = filepath.Join(controlplane.Root(t), "docs")
		page, err := os.ReadFile(filepath.Join(dir, "performance.md"))
		must(t, err)
		lines = withPublished(string(page), lines)
		const format = "<!-- results -->\n![Each ratio, its spread and its target](performance.svg)\n\n" +
			"%s<!-- end of results -->"
		text = publishedResults.ReplaceAllLiteralString(string(page), fmt.Sprintf(format, table(lines)))
	}
	must(t, os.MkdirAll(dir, 0o755))
	must(t, os.WriteFile(filepath.Join(dir, "performance.md"), []byte(text), 0o644))
	must(t, os.WriteFile(filepath.Join(dir, "performance.svg"), []byte(chart(lines)), 0o644))
	t.Logf("Saved performance.md and performance.svg in %s", dir)
}

func table(lines []line) string {
	figure := func(value float64) string {
		rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", value), 64)
		return strconv.FormatFloat(rounded, 'f', -1, 64)
	}
	text := "| Work | Unit | Ours | Baseline | Ratio (spread) | Target | Met |\n|---|---|--:|---|---|---|---|\n"
	for _, l := range lines {
		text += fmt.Sprintf("| %s | %s | %s | %s, %s | %.2f (%.2f to %.2f) | %s | %s |\n",
			l.what, l.unit, figure(l.ours), figure(l.baseline), l.against, l.mid, l.low, l.high, l.target, l.verdict())
	}
	return text + "\nMeasured on " + hardware() + ".\n"
}

func hardware() string {
	text := fmt.Sprintf("%s/%s with %s and %d cores", runtime.GOOS, runtime.GOARCH, runtime.Version(), runtime.NumCPU())
	cpus, _ := os.ReadFile("/proc/cpuinfo")
	if model := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(cpus); model != nil {
		text += " of " + string(model[1])
	}
	return text
}
