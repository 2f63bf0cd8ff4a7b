package apis

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestDocsShowTheTable(t *testing.T) {
	for _, api := range Builtin() {
		for file, pattern := range map[string]string{
			"compatibility.md": fmt.Sprintf("(?m)^\\| `%s` \\|.*`%s`.*\\| %s \\|$", api.Feature, api.Resource, strings.Join(api.Versions, ", ")),
			"adopting.md":      fmt.Sprintf(`apiGroups: \[%s\]\s+resources:[^:]*\b%s\b[^:]*verbs: \[%s\]`, api.Group, api.Resource, strings.Join(api.Rule().Verbs, ", ")),
		} {
			doc, err := os.ReadFile("../../../../docs/" + file)
			if err != nil || !regexp.MustCompile(pattern).Match(doc) {
				t.Errorf("docs/%s does not match %s (%v)", file, pattern, err)
			}
		}
	}
}
