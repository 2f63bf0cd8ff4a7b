package install

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/skewsafe/skewsafe/internal/tools/harness"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

// grants holds entries of the form "ROLE VERB RESOURCE".
type grants struct{ sets.Set[string] }

func (g grants) add(role string, verbs, resources []string) {
	for _, verb := range verbs {
		for _, resource := range resources {
			g.Insert(role + " " + verb + " " + resource)
		}
	}
}

func TestSecurityPolicyExplainsEveryPermission(t *testing.T) {
	t.Parallel()
	root := controlplane.Root(t)
	page, err := os.ReadFile(filepath.Join(root, "SECURITY.md"))
	harness.Must(t, err)
	documented := grants{sets.New[string]()}
	rows := regexp.MustCompile("(?m)^\\| `(skewsafe:\\S+)` \\| (.+?) \\| (.+?) \\|")
	for _, row := range rows.FindAllStringSubmatch(string(page), -1) {
		documented.add(row[1], strings.Split(row[3], ", "), strings.Split(strings.ReplaceAll(row[2], "`", ""), ", "))
	}

	var files []string
	for _, dir := range []string{"base", "components/*", "overlays/*"} {
		matches, err := filepath.Glob(filepath.Join(root, "artifacts", dir, "*.yaml"))
		harness.Must(t, err)
		files = append(files, matches...)
	}
	shipped := grants{sets.New[string]()}
	for _, file := range files {
		data, err := os.ReadFile(file)
		harness.Must(t, err)
		for document := range strings.SplitSeq(string(data), "\n---\n") {
			var object struct {
				Metadata metav1.ObjectMeta
				Rules    []rbacv1.PolicyRule
				RoleRef  *rbacv1.RoleRef
			}
			harness.Must(t, yaml.Unmarshal([]byte(document), &object))
			for _, rule := range object.Rules {
				shipped.add(object.Metadata.Name, rule.Verbs, slices.Concat(rule.Resources, rule.NonResourceURLs))
			}
			if ref := object.RoleRef; ref != nil && !strings.Contains(string(page), "`"+ref.Name+"`") {
				t.Errorf("SECURITY.md does not mention the role %s, which %s binds", ref.Name, file)
			}
		}
	}
	if missing := shipped.Difference(documented.Set); missing.Len() > 0 {
		t.Errorf("SECURITY.md lacks %q", sets.List(missing))
	}
	if extra := documented.Difference(shipped.Set); extra.Len() > 0 {
		t.Errorf("SECURITY.md has %q, which the manifests do not grant", sets.List(extra))
	}
}
