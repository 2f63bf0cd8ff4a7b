// Package manual reads the diffs that the manual prints, so that tests can build exactly what a reader would.
package manual

import (
	"regexp"
	"strings"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// Patch is the diff of one file.
type Patch struct {
	// Added is the number of lines that it adds.
	Added int

	hunks []hunk
}

// hunk is a piece of a file before and after a change.
type hunk struct{ before, after string }

// Diff returns the diff of a file from the text of a page.
func Diff(t controlplane.T, page, file string) Patch {
	t.Helper()
	match := regexp.MustCompile("(?s)```diff\n--- " + regexp.QuoteMeta(file) + "\n(.*?)```").FindStringSubmatch(page)
	if match == nil {
		t.Fatalf("the page has no diff of %s", file)
	}
	var p Patch
	for line := range strings.Lines(match[1]) {
		if strings.HasPrefix(line, "@@") {
			p.hunks = append(p.hunks, hunk{})
			continue
		}
		h, mark, text := &p.hunks[len(p.hunks)-1], line[0], line[1:]
		if mark != '+' {
			h.before += text
		}
		if mark != '-' {
			h.after += text
		}
		if mark == '+' {
			p.Added++
		}
	}
	return p
}

// Apply returns source with the patch applied.
func (p Patch) Apply(t controlplane.T, source string) string {
	t.Helper()
	for _, h := range p.hunks {
		source = ReplaceOnce(t, source, h.before, h.after)
	}
	return source
}

// Revert returns source without the patch.
func (p Patch) Revert(t controlplane.T, source string) string {
	t.Helper()
	for _, h := range p.hunks {
		source = ReplaceOnce(t, source, h.after, h.before)
	}
	return source
}

// ReplaceOnce replaces a text that must occur exactly once in source.
func ReplaceOnce(t controlplane.T, source, old, replacement string) string {
	t.Helper()
	if count := strings.Count(source, old); count != 1 {
		t.Fatalf("the source has this text %d times, want once:\n%s", count, old)
	}
	return strings.Replace(source, old, replacement, 1)
}
