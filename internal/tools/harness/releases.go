package harness

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

// release is one version of Kubernetes.
type release struct {
	version string
	// packaged means that conda-forge has releases of this minor.
	packaged bool
	// exact means that another patch release of the minor cannot replace this one.
	exact bool
}

// releases is the one list of tested hosts. It has the patch release that stands for each minor.
var releases = []release{
	{version: "1.22.4", packaged: true},
	{version: "1.23.6", packaged: true},
	{version: "1.24.3", packaged: true},
	{version: "1.25.3", packaged: true},
	{version: "1.26.15"},
	{version: "1.27.16"},
	{version: "1.28.15"},
	{version: "1.29.4", packaged: true},
	{version: "1.30.3", packaged: true},
	{version: "1.31.4", packaged: true},
	{version: "1.32.3", packaged: true},
	{version: "1.33.4", packaged: true},
	{version: "1.34.3", packaged: true},
	{version: "1.35.4"},
	{version: "1.36.3"},
	{version: "1.37.4"},
	{version: "1.38.0"},
}

// versionPattern matches a minor, such as 1.34, or an exact version, such as 1.34.1 or 1.39.0-beta.0.
var versionPattern = regexp.MustCompile(`^1\.[1-9]\d{0,2}(\.(0|[1-9]\d{0,2})(-(alpha|beta|rc)\.(0|[1-9]\d?))?)?$`)

func (r release) semantic() *version.Version { return version.MustParseSemantic(r.version) }

func (r release) minor() string { return fmt.Sprintf("1.%d", r.semantic().Minor()) }

// name returns the text for which parseRelease returns r.
func (r release) name() string {
	if r.exact {
		return r.version
	}
	return r.minor()
}

// matches reports whether a program with this output for --version can serve as r.
func (r release) matches(versionOutput string) bool {
	if r.exact {
		return slices.Contains(strings.Fields(strings.ReplaceAll(versionOutput, "+", " ")), "v"+r.version)
	}
	return strings.Contains(versionOutput, "v"+r.minor()+".")
}

// Minors lists every tested host, oldest first: "1.22" and so on.
func Minors() []string {
	var minors []string
	for _, r := range releases {
		minors = append(minors, r.minor())
	}
	return minors
}

// ParseVersions expands a list of minors, exact versions and ranges of minors, such as "1.25,1.28-1.30,1.34.1". The
// result is in order, with no repeats.
func ParseVersions(list string) ([]string, error) {
	var selected []release
	for entry := range strings.SplitSeq(list, ",") {
		expanded, err := parseEntry(entry)
		if err != nil {
			return nil, err
		}
		selected = append(selected, expanded...)
	}
	slices.SortFunc(selected, func(a, b release) int {
		order, _ := a.semantic().Compare(b.version) // b.version is valid.
		return cmp.Or(order, strings.Compare(a.name(), b.name()))
	})
	var names []string
	for _, r := range slices.Compact(selected) {
		names = append(names, r.name())
	}
	return names, nil
}

// parseEntry returns one release, or one for each minor of a range.
func parseEntry(entry string) ([]release, error) {
	single, singleErr := parseRelease(entry)
	if singleErr == nil {
		return []release{single}, nil
	}
	from, to, isRange := strings.Cut(strings.Replace(entry, "..", "-", 1), "-")
	if !isRange || !strings.HasPrefix(trimVersion(to), "1.") {
		return nil, singleErr
	}
	first, firstErr := parseRelease(from)
	last, lastErr := parseRelease(to)
	if err := cmp.Or(firstErr, lastErr); err != nil {
		return nil, err
	}
	if first.exact || last.exact {
		return nil, fmt.Errorf("the range %q has an exact version: write %s-%s, and list exact versions beside it",
			entry, first.minor(), last.minor())
	}
	var expanded []release
	for minor := first.semantic().Minor(); minor <= last.semantic().Minor(); minor++ {
		expanded = append(expanded, releaseOfMinor(minor))
	}
	if len(expanded) == 0 {
		return nil, fmt.Errorf("the range %q is empty: put the older version first", entry)
	}
	return expanded, nil
}

func trimVersion(text string) string { return strings.TrimPrefix(strings.TrimSpace(text), "v") }

func parseRelease(text string) (release, error) {
	name, oldest := trimVersion(text), releases[0]
	if !versionPattern.MatchString(name) || version.MustParseGeneric(name).Minor() < oldest.semantic().Minor() {
		return release{}, fmt.Errorf("unknown Kubernetes version %q: give a minor from %s on, such as 1.34, "+
			"or an exact version, such as 1.34.1 or 1.38.0-rc.0", text, oldest.minor())
	}
	r := releaseOfMinor(version.MustParseGeneric(name).Minor())
	if name != r.minor() {
		r.version, r.exact = name, true
	}
	return r, nil
}

// releaseOfMinor returns the first release of a minor that is newer than those in releases.
func releaseOfMinor(minor uint) release {
	for _, r := range releases {
		if r.semantic().Minor() == minor {
			return r
		}
	}
	return release{version: fmt.Sprintf("1.%d.0", minor)}
}

func releaseOf(t T, name string) release {
	t.Helper()
	r, err := parseRelease(name)
	Must(t, err)
	return r
}
