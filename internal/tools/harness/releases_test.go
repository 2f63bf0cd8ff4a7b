package harness

import (
	"strings"
	"testing"
)

func TestParseVersions(t *testing.T) {
	for list, want := range map[string]string{
		"1.34,1.28":                       "1.28 1.34",
		"v1.28, 1.28.15, 1.28":            "1.28 1.28.15",
		"1.25,1.28-1.30,1.29":             "1.25 1.28 1.29 1.30",
		"1.36..1.38":                      "1.36 1.37 1.38",
		"1.34.10,1.34.1,v1.34.2":          "1.34.1 1.34.2 1.34.10",
		"1.38-1.40":                       "1.38 1.39 1.40",
		"1.39.0,1.39.0-beta.0,1.100,1.38": "1.38 1.39.0-beta.0 1.39.0 1.100",
	} {
		names, err := ParseVersions(list)
		if got := strings.Join(names, " "); err != nil || got != want {
			t.Errorf("%q: got %q, %v; want %q", list, got, err, want)
		}
	}
	for list, want := range map[string]string{
		"":               `unknown Kubernetes version ""`,
		"1.3":            `unknown Kubernetes version "1.3"`,
		"1.21.14":        "a minor from 1.22 on",
		"1.34.01":        `unknown Kubernetes version "1.34.01"`,
		"1.34.1/../x":    `unknown Kubernetes version "1.34.1/../x"`,
		"1.39.0-nightly": `unknown Kubernetes version "1.39.0-nightly"`,
		"1.28-1.9999":    `unknown Kubernetes version "1.9999"`,
		"1.28.3-1.30":    "write 1.28-1.30",
		"1.30-1.28":      "put the older version first",
	} {
		if _, err := ParseVersions(list); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", list, err, want)
		}
	}
}

func TestNameSelectsVersion(t *testing.T) {
	for name, want := range map[string]string{
		"1.38": "1.38.0", "1.34": "1.34.3", "1.34.1": "1.34.1", "1.99": "1.99.0", "v1.99.0-beta.0": "1.99.0-beta.0",
	} {
		if got := releaseOf(t, name).version; got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}
