package plugin

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
)

// The tests in test/storage run the command against real servers. These cover the responses that are hard to get there.
const (
	agreed   = `{"type":"Agreed","status":"True"}`
	migrated = `{"type":"Migrated","status":"True"}`
	verdict  = `"kind":"StorageStatus","component":"garden","oldestRelease":"1.1",`
	// healthy is the storagestatus of a settled server of release 1.2.
	healthy = `{` + verdict + `"replicas":[{"metadata":{"name":"r"},"release":"1.2","minCompatibility":"1.1",` +
		`"resources":{"plants":{"prefers":"g/v1"}},"details":[]}],` +
		`"records":[{"metadata":{"name":"plants"},"state":{"encoding":"g/v1"},"oldestRelease":"1.1",` +
		`"migration":null,"conditions":[` + agreed + `,` + migrated + `]}]}`
)

// edited returns healthy with each old text replaced by the new one that follows it.
func edited(oldNew ...string) string { return strings.NewReplacer(oldNew...).Replace(healthy) }

func migrating(migration string) string {
	return edited(migrated, `{"type":"Migrated","status":"False"}`, "null", migration)
}

// cluster holds each group's responses, of which the last repeats. A response is a body, or a status code.
type cluster map[string][]string

func (c cluster) run(t *testing.T, args ...string) (output string, code int) {
	var mu sync.Mutex
	mux := http.NewServeMux()
	mux.HandleFunc("/apis", func(w http.ResponseWriter, _ *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		var list metav1.APIGroupList
		for name := range c {
			versions := []metav1.GroupVersionForDiscovery{{GroupVersion: name + "/v2"}, {GroupVersion: name + "/v1"}}
			list.Groups = append(list.Groups, metav1.APIGroup{Name: name, Versions: versions})
		}
		_ = printJSON(w, list)
	})
	mux.HandleFunc("/apis/{group}/v1/storagestatus", func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		responses := c[r.PathValue("group")]
		c[r.PathValue("group")] = responses[min(1, len(responses)-1):]
		var code int
		if _, err := fmt.Sscan(responses[0], &code); err == nil {
			w.WriteHeader(code)
			return
		}
		_, _ = fmt.Fprint(w, responses[0])
	})
	server := httptest.NewServer(mux)
	defer server.Close()
	var out strings.Builder
	args = append([]string{"--kubeconfig=" + os.DevNull, "--server=" + server.URL, "status"}, args...)
	code = Run(args, genericiooptions.IOStreams{Out: &out, ErrOut: &out})
	return out.String(), code
}

func TestStatus(t *testing.T) {
	const g, other = "a.example.com", "b.example.com"
	rollBackTo := func(release string) string { return g + " --rollback-to=" + release }
	noVerdict := edited(verdict, `"kind":"StorageStatus",`)
	moreFields := edited(`"prefers"`, `"allowedFields":["spec.pot"],"prefers"`)
	undecodable := edited(migrated, `{"type":"Migrated","reason":"UndecodableObjects"}`)
	dropped := edited(`"migration"`, `"fieldsDroppedBy":"1.1","migration"`)
	blocked := migrating(`{"blocked":1,"blockers":[{"object":"fern","reason":"one\ttwo\nthree\u001b[2J"}]}`)
	for name, c := range map[string]struct {
		cluster cluster
		args    string
		code    int
		text    string
	}{
		"settled":     {cluster{g: {healthy}, "apps": {"404"}, other: {"403"}}, "", 0, "roll back to is 1.1."},
		"every group": {cluster{g: {healthy}, other: {migrating("null")}}, "", 1, "Group: " + other},
		"one group":   {cluster{g: {healthy}, other: {migrating("null")}}, g, 0, "Group: " + g},
		"JSON":        {cluster{g: {healthy}}, "-ojson", 0, `"oldestCompatibleRelease": "1.1"`},
		"JSON has no one verdict for two servers": {
			cluster{g: {healthy}, other: {edited("1.1", "1.0")}}, "-ojson", 0, "\n  \"oldestSafeRelease\": \"\"",
		},

		"another preference": {cluster{g: {edited(`"prefers":"g/v1"`, `"prefers":"g/v2"`)}}, "", 1, "v2"},
		"a field that only some replicas allow": {
			cluster{g: {moreFields}}, "-w --timeout=2s", 1, "to agree",
		},
		"a stale host API": {
			cluster{g: {edited("[]", `[{"state":"Native","staleSince":"2020-01-01T00:00:00Z"}]`)}}, "", 1, "stale",
		},
		"a forbidden host API":        {cluster{g: {edited("[]", `[{"state":"Forbidden"}]`)}}, "", 1, "Forbidden"},
		"details of another kind":     {cluster{g: {edited("[]", `{"zone":"a"}`)}}, "", 0, "plants"},
		"no verdict":                  {cluster{g: {noVerdict}}, "", 1, "is unknown."},
		"text stays in its cell":      {cluster{g: {blocked}}, "", 1, "fern: one two three^[[2J\n"},
		"another group is down":       {cluster{g: {healthy}, other: {"503"}}, "", 1, other + " does not answer"},
		"a group of k8s.io is down":   {cluster{g: {healthy}, "metrics.k8s.io": {"503"}}, "", 0, "plants"},
		"the only group is down":      {cluster{g: {"503"}}, "", 2, "kubectl skewsafe doctor"},
		"no group uses the library":   {cluster{g: {`{"items":[]}`}}, "", 2, "found no API group"},
		"the group does not use it":   {cluster{g: {"404"}}, g, 2, "does not use pkg/storageversion"},
		"the group does not exist":    {cluster{g: {healthy}}, other + " -w", 2, "no such API group"},
		"a blocked migration ends -w": {cluster{g: {blocked}}, "-w", 1, "Blocked by"},
		"-w outlasts an outage": {
			cluster{g: {"503", migrating(`{"total":10,"processed":5}`), "503", healthy}}, g + " -w", 0,
			"plants to v1 [###############---------------] 5/10\nwaiting for the server",
		},
		"-w shows no verdict from before an outage": {cluster{g: {healthy, "503"}}, "-w --timeout=1s", 2, "error:"},

		"a safe rollback":     {cluster{g: {healthy}}, rollBackTo("v1.1.4"), 0, "is 1.1."},
		"too old":             {cluster{g: {healthy}}, rollBackTo("1.0"), 1, "--min-compatibility-version=garden=1.0"},
		"1.10 follows 1.9":    {cluster{g: {edited("1.1", "1.10", "1.2", "1.11")}}, rollBackTo("1.9"), 1, "Do not"},
		"not a rollback":      {cluster{g: {healthy}}, rollBackTo("1.3") + " -w", 1, "later than"},
		"not a release":       {cluster{g: {healthy}}, rollBackTo(""), 2, "such as 1.2"},
		"no group is named":   {cluster{g: {healthy}}, "--rollback-to=1.1", 2, "needs a GROUP"},
		"unknown is not safe": {cluster{g: {noVerdict}}, rollBackTo("1.2"), 1, "Do not"},
		"an undecodable object": {
			cluster{g: {undecodable}}, rollBackTo("1.1"), 1, "Do not",
		},
		"dropped values end the wait": {
			cluster{g: {dropped}}, rollBackTo("1.0") + " -w", 1, "lost",
		},
		"a wait that times out": {cluster{g: {healthy}}, rollBackTo("1.0") + " -w --timeout=2s", 1, "Do not"},
		"a wait that succeeds": {
			cluster{g: {healthy, blocked, edited("1.1", "1.0")}}, rollBackTo("1.0") + " -w", 0, "is 1.0.",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			output, code := c.cluster.run(t, strings.Fields(c.args)...)
			if code != c.code || !strings.Contains(output, c.text) {
				t.Errorf("want exit code %d and %q, got %d:\n%s", c.code, c.text, code, output)
			}
		})
	}
}
