package skewcheck

import (
	"strings"
	"testing"
)

func TestWhatCannotRunExitsWith2(t *testing.T) {
	script := func(text string) []string { return []string{"--hosts=1.34", "--", "sh", "-c", text} }
	for want, args := range map[string][]string{
		"name the server to run":           {"--hosts=1.34"},
		"name the Kubernetes versions":     {"--", "true"},
		`unknown Kubernetes version "1.2"`: {"--hosts=1.2", "--", "true"},
		"choose table or json":             {"--hosts=1.34", "-o", "yaml", "--", "true"},
		"unknown flag":                     {"--host=1.34", "--", "true"},
		"needs --manifests":                {"--hosts=1.34", "--service-account=a/b", "--", "true"},
		"no such file":                     {"--hosts=1.34", "--manifests=missing.yaml", "--", "true"},
		"never reads $KUBECONFIG":          {"--group=example.com"},
		"needs the API group":              {"--kubeconfig=k"},
		"takes no program":                 {"--kubeconfig=k", "--group=example.com", "--", "true"},
		"current context of /dev/null":     {"--kubeconfig=/dev/null", "--group=example.com"},
		"--objects: found no object":       {"--hosts=1.34", "--objects=/dev/null", "--", "true"},
		"can read standard input":          {"--hosts=1.34", "--objects=-", "--manifests=-", "--", "true"},
		"--kubeconfig=PATH --group=GROUP":  script("echo unable to load in-cluster configuration; exit 1"),
		"cannot run the server":            {"--hosts=1.34", "--", "./missing"},
		"ended with exit status 3":         script("exit 3"),
		"It printed:\npanic: no group":     script("echo panic: no group; seq 50"),
		"did not end within 100ms":         append([]string{"--timeout=300ms"}, script("sleep 600")...),
	} {
		var stdout, stderr strings.Builder
		code := Run(t.Context(), args, &stdout, &stderr)
		if code != 2 || stdout.Len() > 0 || !strings.Contains(stderr.String(), want) {
			t.Errorf("%q: exit code %d, want 2 and %q:\n%s%s", args, code, want, &stdout, &stderr)
		}
	}
}
