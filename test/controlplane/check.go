package controlplane

import (
	"os"
	"path/filepath"
	"strings"
)

// WantText fails t unless text contains every part.
func WantText(t T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is not in:\n%.10000s", part, text)
		}
	}
}

// ReadFile returns the text of a file. A relative path starts at the repository's root.
func ReadFile(t T, path ...string) string {
	t.Helper()
	file := filepath.Join(path...)
	if !filepath.IsAbs(file) {
		file = filepath.Join(Root(t), file)
	}
	data, err := os.ReadFile(file)
	Must(t, err)
	return string(data)
}
