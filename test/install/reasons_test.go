package install

import (
	"path/filepath"
	"regexp"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/skewsafe/skewsafe/internal/tools/doctor"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

// provoked holds the reasons that the doctor has reported where a test expected them.
var provoked = reasonSet{reasons: sets.New[string]()}

type reasonSet struct {
	mu      sync.Mutex
	reasons sets.Set[string]
}

func (s *reasonSet) add(findings []doctor.Finding) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range findings {
		if f.Severity == doctor.Problem || f.Severity == doctor.Warning {
			s.reasons.Insert(f.Reason)
		}
	}
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	t.Run("hosts", func(t *testing.T) {
		t.Run("fake servers", testFindings)
		t.Run("an upgrade of the host", testHostUpgrade)
		t.Run("real servers", testBrokenRealServers)
		t.Run("upstream's sample", testHostWithoutFlowControlV1)
		t.Run("the plugin", testPlugin)
	})
	t.Run("those tests provoked every reason", func(t *testing.T) {
		provoked.mu.Lock()
		defer provoked.mu.Unlock()
		wantEveryReason(t, provoked.reasons)
	})
}

func TestEveryReasonIsDocumented(t *testing.T) {
	wantEveryReason(t, captures(t, `(?m)^\| \*\*(\w+)\*\* \|`, "docs/troubleshooting.md"))
}

func wantEveryReason(t *testing.T, got sets.Set[string]) {
	t.Helper()
	declared := captures(t, `Reason += "(\w+)"`, "internal/tools/checks/*.go", "internal/tools/doctor/*.go")
	if declared.Len() == 0 || !got.Equal(declared) {
		t.Errorf("of the %d reasons that the source declares, these are missing: %v. These are not declared: %v",
			declared.Len(), sets.List(declared.Difference(got)), sets.List(got.Difference(declared)))
	}
}

// captures returns the first group of each match in the files.
func captures(t *testing.T, pattern string, globs ...string) sets.Set[string] {
	t.Helper()
	found := sets.New[string]()
	for _, glob := range globs {
		files, err := filepath.Glob(filepath.Join(controlplane.Root(t), glob))
		controlplane.Must(t, err)
		for _, file := range files {
			for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(controlplane.ReadFile(t, file), -1) {
				found.Insert(match[1])
			}
		}
	}
	return found
}
