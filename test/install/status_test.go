package install

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

func testStatus(t *testing.T, h *controlplane.Host, s *controlplane.Server) {
	restart := func(flags ...string) {
		s.Stop(t)
		s.Flags = flags
		s.Restart(t)
		waitForAnswer(t, h, "/apis/skewsafe.example.com/v1beta1/storagerecords")
	}
	for n := range 10 {
		h.Apply(t, fmt.Sprintf(`
apiVersion: skewsafe.example.com/v1beta1
kind: WorkerPool
metadata: {name: p%d, namespace: default}
spec: {image: worker}`, n))
	}
	out, _, code := skewsafe(h, "status", "--watch")
	if code != 0 || !strings.Contains(out, "roll back to is 1.3.") ||
		!regexp.MustCompile(`mutatingadmissionpolicies +Absent +- +all`).MatchString(out) {
		t.Errorf("exit code %d:\n%s", code, out)
	}

	// An object that nobody can decode holds the migration still, for as long as the test needs.
	junk := controlplane.WorkerPoolKey(controlplane.EtcdPrefix, "default", "junk")
	if _, err := h.Etcd.Client.Put(t.Context(), junk, "junk"); err != nil {
		t.Fatal(err)
	}
	restart("--min-compatibility-version=skewsafe=1.0")
	out, progress, code := skewsafe(h, "status", "--watch")
	if code != 1 || !strings.Contains(out, "default/junk") || !strings.Contains(out, "roll back to is 1.3.") ||
		!strings.Contains(progress, "#] 11/11") {
		t.Errorf("exit code %d:\n%s%s", code, progress, out)
	}

	if _, err := h.Etcd.Client.Delete(t.Context(), junk); err != nil {
		t.Fatal(err)
	}
	restart(s.Flags...)
	controlplane.Eventually(t, "the migration", func() error {
		out, errOut, code := skewsafe(h, "status", "-o=json")
		if code != 0 || !strings.Contains(out, `"oldestSafeRelease": "1.0"`) {
			return errors.New(out + errOut)
		}
		return nil
	})
}
