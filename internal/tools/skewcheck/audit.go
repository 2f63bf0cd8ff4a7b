package skewcheck

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"github.com/skewsafe/skewsafe/internal/tools/harness"
)

const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived, ResponseStarted]
rules: [{level: Metadata, users: [%q]}]
`

// An auditLog is the host's record of the server's requests. Unlike a proxy, it changes nothing that the server sees.
type auditLog struct {
	policyFile string
	file       string
}

func newAuditLog(t harness.T, user string) auditLog {
	dir := harness.TempDir(t)
	a := auditLog{policyFile: filepath.Join(dir, "policy.yaml"), file: filepath.Join(dir, "audit.log")}
	harness.Must(t, os.WriteFile(a.policyFile, fmt.Appendf(nil, auditPolicy, user), 0o600))
	harness.Must(t, os.WriteFile(a.file, nil, 0o600))
	return a
}

// flags are for kube-apiserver.
func (a auditLog) flags() []string {
	return []string{"--audit-policy-file=" + a.policyFile, "--audit-log-path=" + a.file}
}

func (a auditLog) read(t harness.T) []byte {
	data, err := os.ReadFile(a.file)
	harness.Must(t, err)
	return data
}

// events returns the requests that have ended.
func (a auditLog) events(t harness.T) []auditv1.Event {
	var events []auditv1.Event
	for line := range bytes.Lines(a.read(t)) {
		if !bytes.HasSuffix(line, []byte("\n")) {
			break // the host is still writing it
		}
		var event auditv1.Event
		harness.Must(t, json.Unmarshal(line, &event))
		events = append(events, event)
	}
	return events
}
