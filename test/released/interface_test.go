//go:build released || matrix

package released

import (
	"encoding/json"
	"regexp"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

func TestMain(m *testing.M) { controlplane.Main(m) }

func wantSuperset(t *testing.T, what string, released, current sets.Set[string]) {
	t.Helper()
	if released.Len() == 0 {
		t.Errorf("found no %s in the released server", what)
	}
	if lost := released.Difference(current); lost.Len() > 0 {
		t.Errorf("the released server has these %s, and this one does not: %q", what, sets.List(lost))
	}
}

func matches(pattern, text string) sets.Set[string] {
	found := sets.New[string]()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found.Insert(match[1])
	}
	return found
}

func TestReleasedFlagsRemain(t *testing.T) {
	t.Parallel()
	flags := func(binary string) sets.Set[string] {
		help := controlplane.StartProcess(t, binary, "--help")
		help.Wait(t)
		return matches(`(?m)^ {2,6}(?:-\w, )?(--[\w-]+)`, help.Logs())
	}
	wantSuperset(t, "flags", flags(controlplane.Released(t)), flags(controlplane.Build(t, controlplane.Skewsafe)))
}

func TestReleasedRoutesMetricsAndJSONRemain(t *testing.T) {
	t.Parallel()
	host := controlplane.SharedHost(t, "1.34")
	released := host.StartServer(t, controlplane.ServerOptions{Program: controlplane.Released(t)})
	current := host.StartServer(t, controlplane.ServerOptions{})
	controlplane.Must(t, behavior.WorkerPools.Write(t, current.Config()))
	compare := func(what, path string, extract func(string) sets.Set[string]) {
		wantSuperset(t, what, extract(get(t, released, path)), extract(get(t, current, path)))
	}

	compare("routes", "/", func(body string) sets.Set[string] { return matches(`"(/[^"]*)"`, body) })
	compare("metrics", "/metrics", func(body string) sets.Set[string] { return matches(`# TYPE (skewsafe_.*)`, body) })
	keys := func(body string) sets.Set[string] { return jsonPaths("", json.RawMessage(body)) }
	compare("keys of /skewz", "/skewz", keys)
	for _, version := range []string{"v1beta1", "v1"} {
		// These documents name every path, verb, parameter and field of the API.
		compare("keys of the OpenAPI document of "+version, "/openapi/v3/apis/skewsafe.example.com/"+version, keys)
	}
}

// jsonPaths returns the path of every key in a document.
func jsonPaths(prefix string, document json.RawMessage) sets.Set[string] {
	paths := sets.New[string]()
	var object map[string]json.RawMessage
	if json.Unmarshal(document, &object) == nil {
		for key, value := range object {
			paths.Insert(prefix + "." + key)
			paths.Insert(jsonPaths(prefix+"."+key, value).UnsortedList()...)
		}
	}
	var list []json.RawMessage
	if json.Unmarshal(document, &list) == nil {
		for _, item := range list {
			paths.Insert(jsonPaths(prefix+"[]", item).UnsortedList()...)
		}
	}
	return paths
}
