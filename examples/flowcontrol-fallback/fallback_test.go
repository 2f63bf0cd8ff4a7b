package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	flowcontrolv1beta3 "k8s.io/api/flowcontrol/v1beta3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	utilflowcontrol "k8s.io/apiserver/pkg/util/flowcontrol"
	flowcontrolapply "k8s.io/client-go/applyconfigurations/flowcontrol/v1"
	flowcontrolclient "k8s.io/client-go/kubernetes/typed/flowcontrol/v1"
	"k8s.io/client-go/rest"
)

const (
	// pathPrefix is that of a kube-apiserver behind a proxy.
	pathPrefix  = "/clusters/test"
	v1Path      = pathPrefix + "/apis/" + flowControlV1
	v1beta3Path = pathPrefix + "/apis/" + flowControlV1beta3
)

// newClient returns a client with the fallback, for a server that has bodies at their paths and is 404 elsewhere.
// statusCodes overrides the status code of a path.
func newClient(t *testing.T, bodies map[string]string, statusCodes map[string]int) *flowcontrolclient.FlowcontrolV1Client {
	host := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, found := bodies[r.URL.Path]
		switch code := statusCodes[r.URL.Path]; {
		case code != 0:
			w.WriteHeader(code)
		case found:
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, body)
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(host.Close)
	config := &rest.Config{Host: host.URL + pathPrefix}
	config.Wrap(withFlowControlFallback)
	return flowcontrolclient.NewForConfigOrDie(config)
}

// newV1beta3Client returns a client for a server without v1, whose priority levels have the given response body.
func newV1beta3Client(t *testing.T, body string) *flowcontrolclient.FlowcontrolV1Client {
	return newClient(t, map[string]string{v1beta3Path: "{}", v1beta3Path + "/prioritylevelconfigurations": body}, nil)
}

func formatSpec(spec flowcontrolv1.PriorityLevelConfigurationSpec) string {
	if spec.Limited != nil && spec.Limited.NominalConcurrencyShares != nil {
		return fmt.Sprintf("%d shares", *spec.Limited.NominalConcurrencyShares)
	}
	if spec.Exempt != nil && spec.Exempt.LendablePercent != nil {
		return fmt.Sprintf("exempt, lends %d%%", *spec.Exempt.LendablePercent)
	}
	if spec.Exempt != nil {
		return "exempt"
	}
	return "invalid"
}

func TestPriorityLevelsAreConvertedInListsAndWatches(t *testing.T) {
	const preserveZero = `"metadata":{"annotations":{"` + flowcontrolv1beta3.PriorityLevelPreserveZeroConcurrencySharesKey + `":""}},`
	const limited = `"spec":{"type":"Limited","limited":{"nominalConcurrencyShares":%d}}`
	for name, tc := range map[string]struct{ fields, want string }{
		"shares":                 {fmt.Sprintf(limited, 2147483647), "2147483647 shares"},
		"zero shares":            {fmt.Sprintf(limited, 0), "30 shares"},
		"no shares":              {`"spec":{"type":"Limited","limited":{}}`, "30 shares"},
		"annotation and zero":    {preserveZero + fmt.Sprintf(limited, 0), "0 shares"},
		"annotation and shares":  {preserveZero + fmt.Sprintf(limited, 7), "7 shares"},
		"annotation and missing": {preserveZero + `"spec":{"type":"Limited","limited":{}}`, "0 shares"},
		"no spec.exempt":         {`"spec":{"type":"Exempt"}`, "exempt"},
		"spec.exempt":            {`"spec":{"type":"Exempt","exempt":{"lendablePercent":50}}`, "exempt, lends 50%"},
	} {
		t.Run(name, func(t *testing.T) {
			const typeMeta = `"apiVersion":"` + flowControlV1beta3 + `","kind":"PriorityLevelConfiguration`
			client := newV1beta3Client(t, `{`+typeMeta+`List","items":[{`+tc.fields+`}]}`)
			list, err := client.PriorityLevelConfigurations().List(t.Context(), metav1.ListOptions{})
			if err != nil || len(list.Items) != 1 || formatSpec(list.Items[0].Spec) != tc.want {
				t.Errorf("list: got %v, %v, want one item with %s", list, err, tc.want)
			}

			client = newV1beta3Client(t, strings.Repeat(`{"type":"ADDED","object":{`+typeMeta+`",`+tc.fields+`}}`, 2))
			events := readEvents(t, client)
			if len(events) != 2 {
				t.Fatalf("watch: got %v, want 2 events", events)
			}
			for _, event := range events {
				level, ok := event.Object.(*flowcontrolv1.PriorityLevelConfiguration)
				if !ok || formatSpec(level.Spec) != tc.want {
					t.Errorf("watch: got %#v, want a v1 object with %s", event.Object, tc.want)
				}
			}
		})
	}
}

func readEvents(t *testing.T, client *flowcontrolclient.FlowcontrolV1Client) (events []watch.Event) {
	t.Helper()
	watcher, err := client.PriorityLevelConfigurations().Watch(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		events = append(events, event)
	}
	return events
}

func TestWatchErrorsReachTheClient(t *testing.T) {
	const expired = `{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"Expired","code":410}`
	events := readEvents(t, newV1beta3Client(t, `{"type":"ERROR","object":`+expired+`}`))
	if len(events) != 1 || !apierrors.IsResourceExpired(apierrors.FromObject(events[0].Object)) {
		t.Errorf("got %v, want one event with the reason Expired", events)
	}
}

func TestStreamingListsAreRejectedOnV1beta3(t *testing.T) {
	options := metav1.ListOptions{SendInitialEvents: new(true)}
	_, err := newV1beta3Client(t, "").PriorityLevelConfigurations().Watch(t.Context(), options)
	if !apierrors.IsInvalid(err) {
		t.Errorf("got %v, want the reason Invalid", err)
	}
}

func TestV1IsUsedUnlessDiscoveryShowsOnlyV1beta3(t *testing.T) {
	for name, statusCodes := range map[string]map[string]int{
		"both are served":        {v1Path: http.StatusOK, v1beta3Path: http.StatusOK},
		"discovery is forbidden": {v1Path: http.StatusForbidden, v1beta3Path: http.StatusForbidden},
		"discovery of v1 fails":  {v1Path: http.StatusServiceUnavailable, v1beta3Path: http.StatusOK},
		"discovery is not found": {},
	} {
		t.Run(name, func(t *testing.T) {
			list := `{"apiVersion":"` + flowControlV1 + `","kind":"FlowSchemaList"}`
			client := newClient(t, map[string]string{v1Path + "/flowschemas": list}, statusCodes)
			if _, err := client.FlowSchemas().List(t.Context(), metav1.ListOptions{}); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestOnlyTheStatusWritesOfAPFAreSkipped(t *testing.T) {
	client := newClient(t, nil, map[string]int{v1Path + "/flowschemas/test/status": http.StatusForbidden})
	for fieldManager, wantSent := range map[string]bool{utilflowcontrol.ConfigConsumerAsFieldManager: false, "other": true} {
		options := metav1.ApplyOptions{FieldManager: fieldManager}
		_, err := client.FlowSchemas().ApplyStatus(t.Context(), flowcontrolapply.FlowSchema("test"), options)
		if wantSent && !apierrors.IsForbidden(err) || !wantSent && err != nil {
			t.Errorf("field manager %s: got %v, want sent=%t", fieldManager, err, wantSent)
		}
	}
}

func TestFileIsShortAndSelfContained(t *testing.T) {
	source, err := os.ReadFile("fallback.go")
	if err != nil {
		t.Fatal(err)
	}
	if lineCount := strings.Count(string(source), "\n"); lineCount > 150 {
		t.Errorf("fallback.go has %d lines, want at most 150", lineCount)
	}
	if strings.Contains(string(source), "github.com/skewsafe") {
		t.Error("fallback.go imports a package of this module")
	}
}
