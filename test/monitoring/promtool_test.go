//go:build chart

package monitoring

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// promtool runs unit tests, which find the shipped rules in rules.yaml.
func promtool(t *testing.T, cases string) error {
	t.Helper()
	rules, err := yaml.Marshal(shippedRules(t))
	must(t, err)
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "rules.yaml"), rules, 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "cases.yaml"), []byte(cases), 0o600))
	if out, err := exec.Command("promtool", "test", "rules", filepath.Join(dir, "cases.yaml")).CombinedOutput(); err != nil {
		return fmt.Errorf("promtool: %w\n%s", err, out)
	}
	return nil
}

func TestAlertsOverTime(t *testing.T) {
	t.Parallel()
	must(t, promtool(t, controlplane.ReadFile(t, "test/monitoring/testdata/cases.yaml")))
}

// checkFiring returns an error unless exactly these alerts fire when the series keep their values for an hour.
func checkFiring(t *testing.T, scraped []series, alerts ...string) error {
	t.Helper()
	var cases strings.Builder
	cases.WriteString("rule_files: [rules.yaml]\ntests:\n- interval: 1m\n  input_series:\n")
	for _, s := range scraped {
		fmt.Fprintf(&cases, "  - {series: %q, values: %.0f+0x60}\n", s.id, s.value)
	}
	cases.WriteString(`  promql_expr_test:
  - expr: group by (alertname) (ALERTS{alertstate="firing"})
    eval_time: 1h
    exp_samples:
`)
	for _, alert := range alerts {
		fmt.Fprintf(&cases, "    - {labels: '{alertname=%q}', value: 1}\n", alert)
	}
	return promtool(t, cases.String())
}
