package skewcheck

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"k8s.io/cli-runtime/pkg/printers"

	"github.com/skewsafe/skewsafe/internal/tools/result"
)

const lineWidth = 100

func (r *report) print(w io.Writer, format string) error {
	if format == "json" {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(r)
	}
	var page strings.Builder
	page.WriteString(r.table())
	r.writeDetails(&page)
	if len(r.UnusedWaivers) > 0 {
		page.WriteString("\n")
		writeParagraph(&page, "", "Unused --waive values: "+strings.Join(r.UnusedWaivers, ", "))
	}
	_, err := io.WriteString(w, page.String())
	return err
}

// table has a row for each host. A column that no host has results for is left out.
func (r *report) table() string {
	shown := slices.DeleteFunc(slices.Clone(columns), func(c column) bool {
		return !slices.ContainsFunc(r.Hosts, func(host hostReport) bool { return len(host.resultsOf(c.checks...)) > 0 })
	})
	rows := "HOST\tRESULT"
	for _, c := range shown {
		rows += "\t" + c.heading
	}
	for _, host := range r.Hosts {
		rows += "\n" + host.Host + "\t" + string(host.Outcome)
		for _, c := range shown {
			rows += "\t" + cell(host.resultsOf(c.checks...))
		}
	}
	table := align(rows, 2)
	if strings.Index(table, "\n") > lineWidth {
		return align(rows, 1)
	}
	return table
}

func align(rows string, padding int) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, padding, ' ', 0)
	_, _ = fmt.Fprintln(table, rows) // a Builder never fails
	_ = table.Flush()
	return text.String()
}

// cell shows the worst of the results. It is ok only if all of them passed.
func cell(results []result.Result) string {
	has := func(outcome result.Outcome, waived bool) bool {
		return slices.ContainsFunc(results, func(r result.Result) bool {
			return r.Outcome == outcome && r.Waived == waived
		})
	}
	switch {
	case has(result.Failed, false):
		return "FAIL"
	case has(result.Failed, true):
		return "waived"
	case has(result.Warning, false):
		return "warn"
	case !has(result.Passed, false):
		return "-"
	case has(result.NotChecked, false):
		return "part"
	}
	return "ok"
}

// writeDetails gives one section to consecutive hosts that have the same details.
func (r *report) writeDetails(page *strings.Builder) {
	var hostNames []string
	for i, host := range r.Hosts {
		hostNames = append(hostNames, host.Host)
		details := host.details()
		if i+1 < len(r.Hosts) && r.Hosts[i+1].details() == details {
			continue
		}
		if details != "" {
			fmt.Fprintf(page, "\nKubernetes %s:\n%s", strings.Join(hostNames, ", "), details)
		}
		hostNames = nil
	}
}

// details explains every cell of the host's row that did not pass.
func (r *hostReport) details() string {
	var details strings.Builder
	var fixes, reasons []string
	skipped := map[string][]string{} // headings by reason
	for i, entry := range r.Checks {
		c := columns[columnOf(entry.Check)]
		heading := c.heading
		if len(c.checks) > 1 && entry.Outcome == result.NotChecked && cell(r.resultsOf(c.checks...)) != "-" {
			heading += " (" + entry.Check + ")"
		}
		switch entry.Outcome {
		case result.Passed:
		case result.NotChecked:
			if skipped[entry.Message] == nil {
				reasons = append(reasons, entry.Message)
			}
			skipped[entry.Message] = append(skipped[entry.Message], heading)
		default:
			label := fmt.Sprintf("%s %s (%s): ", cell(r.Checks[i:i+1]), heading, entry.Reason)
			writeParagraph(&details, "  ", label+entry.Message)
			if !slices.Contains(fixes, entry.Fix) {
				fixes = append(fixes, entry.Fix)
				writeParagraph(&details, "    ", "Fix: "+entry.Fix)
			}
		}
	}
	for _, reason := range reasons {
		headings := strings.Join(slices.Compact(skipped[reason]), ", ")
		writeParagraph(&details, "  ", fmt.Sprintf("Not checked, %s: %s", headings, reason))
	}
	if r.Logs != "" {
		fmt.Fprintf(&details, "  Logs: %s\n", printers.EscapeTerminal(r.Logs))
	}
	return details.String()
}

// writeParagraph wraps text with a hanging indent, and escapes control characters, so that text from the server can
// neither move the cursor nor look like a row of the table.
func writeParagraph(page *strings.Builder, indent, text string) {
	const continued = "      "
	for line := range strings.Lines(printers.EscapeTerminal(text)) {
		var words []string
		for _, word := range breakUp(strings.Fields(line), lineWidth-len(continued)) {
			if len(words) > 0 && len(indent+strings.Join(words, " ")+word) >= lineWidth {
				fmt.Fprintln(page, indent+strings.Join(words, " "))
				words = nil
				indent = continued
			}
			words = append(words, word)
		}
		fmt.Fprintln(page, indent+strings.Join(words, " "))
		indent = continued
	}
}

// breakUp splits words that are longer than a line, such as URLs.
func breakUp(words []string, width int) []string {
	var parts []string
	for _, word := range words {
		for part := range slices.Chunk([]rune(word), width) {
			parts = append(parts, string(part))
		}
	}
	return parts
}
