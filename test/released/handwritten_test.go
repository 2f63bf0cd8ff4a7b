//go:build matrix

package released

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/manual"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

const (
	historyTest = `package server

import (
	"testing"

	"k8s.io/component-base/compatibility"
	"k8s.io/sample-apiserver/pkg/apiserver"
	"k8s.io/sample-apiserver/pkg/generated/openapi"

	"github.com/skewsafe/skewsafe/pkg/storageversion"
	"github.com/skewsafe/skewsafe/pkg/storageversion/storageversiontest"
)

var definitions = openapi.GetOpenAPIDefinitions

func TestSchemaHistory(t *testing.T) {
	api := storageversion.API{Scheme: apiserver.Scheme, Release: compatibility.NewEffectiveVersionFromString("1.2", "", "")}
	storageversiontest.CheckHistory(t, api, storageversiontest.Options{
		File: "schema-history.txt", Groups: []string{"wardle.example.com"}, %s,
	})
}
`
	embeddedHistory = `package server

import _ "embed"

//go:embed schema-history.txt
var history string
`
	newFromHistory = `storageOptions.NewFromHistory(config.GenericConfig, o.RecommendedOptions.Etcd, storageversion.API{
		History: history, Scheme: apiserver.Scheme,
		Component: apiserver.WardleComponentName, Release: config.GenericConfig.EffectiveVersion,
	})`
)

func (c checkout) replace(file, old, replacement string) {
	c.t.Helper()
	c.write(file, manual.ReplaceOnce(c.t, c.read(file), old, replacement))
}

// generateHistory runs the manual's command in the package of a directory.
func (c checkout) generateHistory(dir string) {
	c.t.Helper()
	cmd := exec.CommandContext(c.t.Context(), "go", "test", "-vet=off", "-count=1", "-v", "-run=TestSchemaHistory", ".")
	cmd.Dir = filepath.Join(c.dir, dir)
	cmd.Env = append(os.Environ(), "UPDATE_SCHEMA_HISTORY=1")
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: TestSchemaHistory") {
		c.t.Fatalf("generating the history of %s: %v\n%s", dir, err, out)
	}
}

// buildBeforeAndAfterTheUpgradeStep builds the server of that release's manual, with a hand-written history. It then
// follows CHANGELOG.md: it generates the history with From on that library, and only then bumps the library.
func buildBeforeAndAfterTheUpgradeStep(t *testing.T) (before, after string) {
	const dir = wardleDir + "/server"
	c := newCheckout(t, controlplane.SecondCommit)
	c.addWardle("docs/adopting.md", "docs/storage-versions.md")
	before = c.build(wardleDir)

	call := regexp.MustCompile(`(?s)storageOptions\.New\(.*?Resources: (.*?\n\t\t}),\n\t}\)`).FindStringSubmatch(c.read(wardleStart))
	if call == nil {
		t.Fatal("the released manual's diff does not call Options.New")
	}
	from := `From: []storageversion.Group{{Name: "wardle.example.com", Resources: ` + call[1] + `}}`
	c.write(dir+"/history_test.go", fmt.Sprintf(historyTest, from))
	c.generateHistory(dir)
	c.write(dir+"/history.go", embeddedHistory)
	c.replace(wardleStart, call[0], newFromHistory)

	c.bump()
	c.write(dir+"/history_test.go", fmt.Sprintf(historyTest, "OpenAPI: definitions"))
	c.generateHistory(dir)
	return before, c.build(wardleDir)
}

func TestReleasedServerWithAHandWrittenHistoryOpensItsData(t *testing.T) {
	t.Parallel()
	before, after := buildBeforeAndAfterTheUpgradeStep(t)
	h, prefix := controlplane.SharedHost(t, oldHost), "/"+behavior.Name()
	s := h.StartServer(t, controlplane.ServerOptions{Program: before, Flags: []string{"--etcd-prefix=" + prefix}})
	const spec = `"spec":{"reference":"nemo","referenceType":"Fischer"}`
	flunder := behavior.Flunders.Path() + "/dory"
	send(t, s, http.MethodPost, behavior.Flunders.Path(), `{"metadata":{"name":"dory"},`+spec+`}`)

	s.NoWait = true
	restart := func(program string, flags ...string) {
		if s.Running() {
			s.Stop(t)
		}
		s.Program, s.Flags = program, append(flags, "--etcd-prefix="+prefix)
		s.Restart(t)
	}
	wantOnly := func(version string) {
		t.Helper()
		s.WaitReady(t)
		apiVersion := `"wardle.example.com/` + version + `"`
		controlplane.Eventually(t, "a migration to "+version, func() error {
			state := string(h.Etcd.Value(t, prefix+"/_storageversion/wardle.example.com/state/flunders"))
			if !strings.Contains(state, `"persisted":[`+apiVersion+`]`) {
				return fmt.Errorf("the state is %s", state)
			}
			return nil
		})
		stored := h.Etcd.Value(t, prefix+"/wardle.example.com/flunders/default/dory")
		controlplane.WantText(t, string(stored), `"apiVersion":`+apiVersion)
		controlplane.WantText(t, get(t, s, flunder), spec)
	}
	const (
		finalize   = "--min-compatibility-version=wardle=1.2"
		lower      = "--min-compatibility-version=wardle=1.1"
		oldRelease = "--emulated-version=wardle=1.1"
	)

	t.Log("The generated history gates v1beta1, as the hand-written one did.")
	restart(after)
	wantOnly("v1alpha1")

	t.Log("It opens what the hand-written one migrated, and knows that release 1.1 cannot.")
	restart(before, finalize)
	wantOnly("v1beta1")
	restart(after, finalize)
	wantOnly("v1beta1")
	restart(after, oldRelease)
	if s.Wait(t) == 0 {
		t.Error("a release that cannot read v1beta1 exited with 0")
	}
	controlplane.WantText(t, s.Logs(), lower)

	t.Log("It migrates back, and the hand-written one opens the result.")
	restart(after, lower)
	wantOnly("v1alpha1")
	restart(after, oldRelease)
	wantOnly("v1alpha1")
	restart(before, oldRelease)
	wantOnly("v1alpha1")
}
