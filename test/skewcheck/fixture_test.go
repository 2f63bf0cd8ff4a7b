package skewcheck

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

const fixtureCommand = "serve-fixture"

// fixture returns the command line of an unusual server: it has no flags, and does not use k8s.io/apiserver.
// Each fault is "kubelet", "list", "slash", "no-groups", "crash", "hang", or a path of the host to request. A crash or
// a hang comes after the server has reported that it is ready.
func fixture(faults ...string) []string {
	command := []string{"--", os.Args[0], fixtureCommand, "127.0.0.1:{port}", "{cert}", "{key}", "{kubeconfig}"}
	return append(command, faults...)
}

func TestMain(m *testing.M) {
	if len(os.Args) > 5 && os.Args[1] == fixtureCommand {
		log.Fatal(serveFixture(os.Args[2], os.Args[3], os.Args[4], os.Args[5], os.Args[6:]))
	}
	m.Run()
}

func serveFixture(addr, cert, key, kubeconfig string, faults []string) error {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	host := kubernetes.NewForConfigOrDie(config).Discovery().RESTClient()
	for _, path := range faults {
		if strings.HasPrefix(path, "/") {
			log.Print(host.Get().RequestURI(path).Do(context.Background()).Error())
		}
	}

	const api = "/apis/fixture.example.com/v1"
	bodies := map[string]string{
		"/readyz": "ok",
		"/apis": `{"kind":"APIGroupList","apiVersion":"v1",
			"groups":[{"name":"fixture.example.com","versions":[{"version":"v1"}]}]}`,
		api: `{"kind":"APIResourceList","apiVersion":"v1","groupVersion":"fixture.example.com/v1",
			"resources":[{"name":"things","singularName":"thing","kind":"Thing","verbs":["list"]}]}`,
		api + "/things": `{"kind":"ThingList","apiVersion":"fixture.example.com/v1","metadata":{},"items":[]}`,
	}
	if slices.Contains(faults, "no-groups") {
		delete(bodies, "/apis")
	}
	if slices.Contains(faults, "slash") {
		bodies["/openapi/v2"] = fmt.Sprintf(`{"swagger":"2.0","info":{"title":"fixture","version":"1"},
			"paths":{"%s/things":{"get":{"responses":{"200":{"description":"OK",
				"schema":{"$ref":"#/definitions/example.com~1fixture.ThingList"}}}}}},
			"definitions":{"example.com/fixture.ThingList":{"type":"object"}}}`, api)
	}
	var wasReady atomic.Bool
	return http.ListenAndServeTLS(addr, cert, key, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case slices.Contains(faults, "hang") && wasReady.Swap(true):
			<-r.Context().Done()
		case path == "/readyz" && slices.Contains(faults, "crash") && wasReady.Swap(true):
			log.Fatal("the license has expired")
		case path == "/readyz" && slices.Contains(faults, "kubelet"):
			http.Error(w, "[+]ping ok\n[-]kubelet-scraped failed: reason withheld", http.StatusInternalServerError)
		case path == api+"/things" && slices.Contains(faults, "list"):
			http.Error(w, "the database is gone", http.StatusInternalServerError)
		case bodies[path] == "":
			http.NotFound(w, r)
		default:
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, bodies[path])
		}
	}))
}
