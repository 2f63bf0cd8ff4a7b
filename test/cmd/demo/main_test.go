package main

import (
	"errors"
	"os"
	"regexp"
	"syscall"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

func TestTourThenInterrupt(t *testing.T) {
	prepare(t, "1.28")
	demo := controlplane.StartProcess(t, controlplane.Build(t, "./test/cmd/demo"))
	var kubeconfig []string
	controlplane.Eventually(t, "the tour to end", func() error {
		if !demo.Running() {
			t.Fatalf("the demo exited:\n%s", demo.Logs())
		}
		if kubeconfig = regexp.MustCompile(`KUBECONFIG=(\S+)`).FindStringSubmatch(demo.Logs()); kubeconfig == nil {
			return errors.New(demo.Logs())
		}
		return nil
	})
	rest := demo.Logs()
	for _, want := range []string{
		`\[-\]informer-sync failed`,
		`failed to list \*v1.FlowSchema`,
		`flowschemas +Converted +v1beta3`,
		`as alice\nX-Kubernetes-PF-FlowSchema-UID: \w`,
		`flowschemas +Native +v1 `,
		`as bob\nX-Kubernetes-PF-FlowSchema-UID: \w`,
		`as skewsafe.example.com/v1beta1, with the spec \{"size"`,
		`is invalid: .*spec.className.*skewsafe=1.3`,
		`workerpools +v1 +v1 `,
		`as skewsafe.example.com/v1, with the spec \{"replicas"`,
		`thumbnails patched`,
		`release 1.0 cannot read.*\nexit code 1`,
		`stock +false +0\n`,
		`with pkg/clientcompat +true +1\n`,
		`Refusing streaming lists.*initial-events-end`,
	} {
		found := regexp.MustCompile(want).FindStringIndex(rest)
		if found == nil {
			t.Fatalf("the tour lacks %s, or shows it out of order:\n%s", want, demo.Logs())
		}
		rest = rest[found[1]:]
	}

	demo.Signal(syscall.SIGINT)
	if code := demo.Wait(t); code != 0 {
		t.Errorf("exit code %d:\n%s", code, demo.Logs())
	}
	if _, err := os.Stat(kubeconfig[1]); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the kubeconfig was left behind: %v", err)
	}
}
