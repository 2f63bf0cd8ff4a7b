package manifests

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	accountYAML = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: declared}
---
`
	helmTestYAML = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: tester, annotations: {helm.sh/hook: test}}
`
	bindingYAML = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: declared}
subjects: [{kind: ServiceAccount, name: declared, namespace: shop}]
`
	workloadsYAML = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: api, namespace: shop}
spec: {template: {metadata: {labels: {app: api}}, spec: {serviceAccountName: api}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: etcd, namespace: shop}
spec: {template: {metadata: {labels: {app: etcd}}}}
---
`
	routeYAML = `
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Service
  metadata: {name: api, namespace: shop}
  spec: {selector: {app: api}}
- apiVersion: apiregistration.k8s.io/v1
  kind: APIService
  metadata: {name: v1.shop.example.com}
  spec: {service: {name: api, namespace: shop}}
`
)

func writeManifest(t *testing.T, content string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "manifest.yaml")
	if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func TestChoiceOfAccount(t *testing.T) {
	all := accountYAML + workloadsYAML + routeYAML
	for name, c := range map[string]struct{ content, flag, want string }{
		"the only account":      {content: accountYAML, want: "default/declared"},
		"behind the APIService": {content: all, want: "shop/api"},
		"by flag":               {content: all, flag: "a/b", want: "a/b"},
		"namespaces left out":   {content: accountYAML + bindingYAML, want: "shop/declared"},
		"a chart's test":        {content: accountYAML + helmTestYAML, want: "default/declared"},
		"empty documents":       {content: "---\n---\n# nothing\n---" + all, want: "shop/api"},
		"CR line ends":          {content: strings.ReplaceAll(all, "\n", "\r"), want: "shop/api"},
		"saved on Windows":      {content: "\ufeff" + strings.ReplaceAll(all, "\n", "\r\n"), want: "shop/api"},
	} {
		file := writeManifest(t, c.content)
		for _, path := range []string{file, filepath.Dir(file), "-"} {
			m, err := Load(t.Context(), strings.NewReader(c.content), []string{path}, c.flag)
			if err != nil || m.Account.String() != c.want {
				t.Errorf("%s: got %s, %v; want %s", name, m.Account, err, c.want)
			}
		}
	}
}

func TestBadManifests(t *testing.T) {
	for content, want := range map[string]string{
		"":                                     "found no object",
		"a: [":                                 "error parsing",
		workloadsYAML:                          "--service-account, as one of shop/api, shop/default",
		routeYAML:                              "no ServiceAccount and no workload",
		"apiVersion: v1\nkind: ServiceAccount": "has no metadata.name",
		"apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: a, namespace: $NS}": "render templates first",

		"{{- if .Values.rbac }}" + accountYAML + "{{- end }}":                          "helm template",
		"apiVersion: v1\nkind: ServiceAccount\nmetadata:\n  name: {{ .Release.Name }}": "helm template",
		"apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization":             "kubectl kustomize",
	} {
		_, err := Load(t.Context(), nil, []string{writeManifest(t, content)}, "")
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", content, err, want)
		}
	}
}

func TestDirectoriesThatMustBeRendered(t *testing.T) {
	for name, want := range map[string]string{"Chart.yaml": "helm template", "kustomization.yaml": "kustomize"} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, name), []byte("name: x"), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Load(t.Context(), nil, []string{dir}, "")
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}

func TestAServerThatDoesNotUseItsServiceAccount(t *testing.T) {
	const (
		noToken   = "automountServiceAccountToken: false"
		projected = noToken + ", volumes: [{name: t, projected: {sources: [{serviceAccountToken: {path: t}}]}}]"
		account   = "---\napiVersion: v1\nkind: ServiceAccount\nmetadata: {name: api, namespace: shop}\n" + noToken
	)
	for _, c := range []struct{ pod, extra, flag, want string }{
		{pod: noToken, want: "mounts no ServiceAccount token"},
		{pod: "hostNetwork: true", extra: account, want: "mounts no ServiceAccount token"},
		{pod: "containers: [{command: [api, --kubeconfig, /etc/config]}]", want: "started with a kubeconfig"},
		{pod: "containers: [{args: [--kubeconfig=/etc/config]}]", want: "started with a kubeconfig"},
		{pod: "containers: [{args: [--kubeconfig=, --v=2]}]"},
		{pod: "automountServiceAccountToken: true", extra: account},
		{pod: projected},
		{pod: noToken, flag: "shop/api"},
	} {
		content := strings.Replace(workloadsYAML, "Name: api", "Name: api, "+c.pod, 1) + routeYAML + c.extra
		m, err := Load(t.Context(), nil, []string{writeManifest(t, content)}, c.flag)
		own := c.want == ""
		if err != nil || !strings.Contains(m.NoRBAC, c.want) || own != (m.Account.String() == "shop/api") {
			t.Errorf("%+v: runs as %s, because %q: %v", c, m.Account, m.NoRBAC, err)
		}
	}
}

func TestRolesThatSelectEachOtherAreVisitedOnce(t *testing.T) {
	shared := map[string]string{"shared": "true"}
	leaf := metav1.ObjectMeta{Name: "leaf", Labels: shared}
	all := []rbacv1.ClusterRole{{ObjectMeta: leaf, Rules: []rbacv1.PolicyRule{{}}}}
	selectors := []metav1.LabelSelector{{MatchLabels: shared}}
	for i := range 50 {
		all = append(all, rbacv1.ClusterRole{
			ObjectMeta:      metav1.ObjectMeta{Name: strconv.Itoa(i), Labels: shared},
			AggregationRule: &rbacv1.AggregationRule{ClusterRoleSelectors: selectors},
		})
	}
	if rules := aggregatedRules(all[1], all); len(rules) != 1 {
		t.Errorf("got %d rules", len(rules))
	}
}

func TestAggregationIsTransitiveAndSurvivesACycle(t *testing.T) {
	role := func(name, selects string) rbacv1.ClusterRole {
		r := rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{name: "true"}}}
		if selects == "" {
			r.Rules = []rbacv1.PolicyRule{{Resources: []string{name}}}
			return r
		}
		r.AggregationRule = &rbacv1.AggregationRule{}
		for _, label := range strings.Fields(selects) {
			selector := metav1.LabelSelector{MatchLabels: map[string]string{label: "true"}}
			r.AggregationRule.ClusterRoleSelectors = append(r.AggregationRule.ClusterRoleSelectors, selector)
		}
		return r
	}
	all := []rbacv1.ClusterRole{role("edit", "view"), role("view", "edit pods"), role("pods", ""), role("secrets", "")}
	if rules := aggregatedRules(all[0], all); len(rules) != 1 || rules[0].Resources[0] != "pods" {
		t.Errorf("got %v", rules)
	}
}
