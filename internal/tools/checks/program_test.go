package checks

import (
	"strings"
	"testing"
)

func TestFixesNameOnlyFlagsThatTheProgramTakes(t *testing.T) {
	const (
		plugins  = "--disable-admission-plugins=ValidatingAdmissionPolicy"
		fairness = "--enable-priority-and-fairness=false"
		gate     = "--feature-gates=WatchList=false"
		gates    = "      --feature-gates mapStringBool   Options are:\n     WatchListClient=true|false (BETA)\n"
	)
	for name, c := range map[string]struct {
		help        string
		says, never []string
	}{
		"every flag": {
			help: "  --enable-priority-and-fairness\n  --disable-admission-plugins strings\n" + gates +
				"     kube:WatchList=true|false (BETA)\n",
			says: []string{"Start the server with " + fairness + " " + plugins, gate}, never: []string{"no flag"},
		},
		"one flag, and the gate is locked": {
			help: "  --disable-admission-plugins strings   See --enable-priority-and-fairness\n" + gates,
			says: []string{plugins, "EnablePriorityAndFairness to false"}, never: []string{fairness, gate},
		},
		"no flag": {
			help: "  --secure-port int\n",
			says: []string{"add ValidatingAdmissionPolicy to Admission.DisablePlugins"}, never: []string{"--"},
		},
		"unknown": {says: []string{"If its --help lists these flags", "only if the server's --help lists that gate"}},
	} {
		p := Program{Help: c.help}
		fixes := p.startWith([]string{fairness, plugins}) + " " + p.watchListFix()
		for _, text := range append(c.says, "pkg/clientcompat") {
			if !strings.Contains(fixes, text) {
				t.Errorf("%s: %q is not in: %s", name, text, fixes)
			}
		}
		for _, text := range c.never {
			if strings.Contains(fixes, text) {
				t.Errorf("%s: %q is in: %s", name, text, fixes)
			}
		}
	}
}
