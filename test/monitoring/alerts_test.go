package monitoring

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

const alertsFile = "artifacts/components/monitoring/alerts.yaml"

// ruleFile is Prometheus's format, and the spec of a PrometheusRule.
type ruleFile struct {
	Groups []struct {
		Name  string `json:"name"`
		Rules []rule `json:"rules"`
	} `json:"groups"`
}

type rule struct {
	Alert       string            `json:"alert"`
	Expr        string            `json:"expr"`
	For         string            `json:"for"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
}

var must = controlplane.Must

func shippedRules(t *testing.T) ruleFile {
	t.Helper()
	var object struct{ Spec ruleFile }
	must(t, yaml.Unmarshal([]byte(controlplane.ReadFile(t, alertsFile)), &object))
	if groups := object.Spec.Groups; len(groups) != 1 || len(groups[0].Rules) == 0 {
		t.Fatalf("the chart and these tests expect one group of rules in %s", alertsFile)
	}
	return object.Spec
}

func TestChartHasTheSameAlerts(t *testing.T) {
	const chartFile = "artifacts/charts/skewsafe/files/alerts.yaml"
	if controlplane.ReadFile(t, chartFile) != controlplane.ReadFile(t, alertsFile) {
		t.Errorf("the copies differ: cp %s %s", alertsFile, chartFile)
	}
}

func TestEachAlertIsDocumentedAndTested(t *testing.T) {
	const page = "docs/troubleshooting.md"
	for _, r := range shippedRules(t).Groups[0].Rules {
		// GitHub's anchor for a heading of one word is that word in lower case.
		want := "https://github.com/skewsafe/skewsafe/blob/main/" + page + "#" + strings.ToLower(r.Alert)
		if got := r.Annotations["runbook_url"]; got != want {
			t.Errorf("%s links to %q, want %q", r.Alert, got, want)
		}
		for file, text := range map[string]string{
			page:                                  "\n### " + r.Alert + "\n",
			"docs/monitoring.md":                  "[" + r.Alert + "]",
			"test/monitoring/testdata/cases.yaml": `alertname="` + r.Alert + `"`,
		} {
			if !strings.Contains(controlplane.ReadFile(t, file), text) {
				t.Errorf("%s lacks %q", file, text)
			}
		}
	}
}
