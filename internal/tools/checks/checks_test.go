package checks

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/skewsafe/skewsafe/internal/tools/apiclient"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

func newClient(t *testing.T, handler http.HandlerFunc) *Client {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	c, err := New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestAnUnavailableAPIServiceIsExplainedByItsCondition(t *testing.T) {
	const url = "https://10.96.0.7:443/apis/a/v1"
	for message, want := range map[string]result.Reason{
		`Get "` + url + `": dial tcp 10.96.0.7:443: i/o timeout`:                                  Timeout,
		`Get "` + url + `": net/http: TLS handshake timeout`:                                      Timeout,
		`Get "` + url + `": dial tcp 10.96.0.7:443: connect: connection refused`:                  ConnectionRefused,
		`Get "` + url + `": tls: failed to verify certificate: x509: certificate has expired`:     Certificate,
		`failing or missing response from ` + url + `: Get "` + url + `": Address is not allowed`: NoRoute,
		`failing or missing response from ` + url + `: Get "` + url + `": something new`:          NoRoute,
		`Get "` + url + `": proxyconnect tcp: dial tcp 10.0.0.1:3128: i/o timeout`:                NoRoute,
		`Get "` + url + `": Service Unavailable`:                                                  NoRoute,
		`Get "` + url + `": dial tcp: lookup a.example.com on 10.0.0.2:53: no such host`:          NoRoute,
		`Get "` + url + `": tls: first record does not look like a TLS handshake`:                 ConnectionRefused,
		`something new`:                                        RequestFailed,
		`bad status from ` + url + `: 401`:                     Unauthorized,
		`bad status from ` + url + `: 404`:                     NotServed,
		`bad status from https://10.96.0.7:403/apis/a/v1: 500`: RequestFailed,
		`bad status from https://timeout.ns.svc: 403`:          Forbidden,
	} {
		got := explainInbound(
			apiclient.Response{Code: http.StatusServiceUnavailable, Body: []byte("service unavailable")},
			&apiregistrationv1.APIServiceCondition{Status: apiregistrationv1.ConditionFalse, Message: message})
		if got.Reason != want {
			t.Errorf("%s: got %s, want %s", message, got.Reason, want)
		}
	}
}

func TestAnErrorIsBlamedOnWhereItArose(t *testing.T) {
	const x509 = "error trying to reach service: x509: certificate signed by unknown authority"
	ofServer := `{"kind": "Status", "apiVersion": "v1", "message": "` + x509 + `"}`
	for name, tc := range map[string]struct {
		code       int
		body       string
		reason     result.Reason
		readItsLog bool
	}{
		"the host's path":            {http.StatusServiceUnavailable, x509, Certificate, false},
		"the server's own request":   {http.StatusInternalServerError, ofServer, ListFailed, true},
		"a request that is not sent": {http.StatusServiceUnavailable, "service unavailable\n", RequestFailed, false},
	} {
		got := (&resource{}).explain(apiclient.Response{Code: tc.code, Body: []byte(tc.body)}, ListFailed, "")
		if got.Reason != tc.reason || strings.Contains(got.Fix, "Read the server's log") != tc.readItsLog {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestTheCommonErrorOfALog(t *testing.T) {
	const x509 = `1 scraper.go:140] "Failed to scrape node" err="x509: no IP SANs" node="node-`
	for log, want := range map[string]string{
		"I0102 03:04:05 1 a.go:1] started\n": "",
		"E0102 03:04:05 " + x509 + "1\"\r\nE0102 03:04:20 " + x509 + "2\"\r\nE0102 03:04:21 1 b.go:1] other\n": "" +
			"its log has this error 2 times: E0102 03:04:20 " + x509 + `2"`,
		`{"level":"error","msg":"a"}` + "\nlevel=error msg=b\n": "the last error in its log is: level=error msg=b",
	} {
		if got := (Symptoms{Log: log}).CommonError(); got != want {
			t.Errorf("%q: got %q, want %q", log, got, want)
		}
	}
}

func TestATimeoutOfAnAvailableServerDoesNotBlameItsPort(t *testing.T) {
	available := &apiregistrationv1.APIServiceCondition{Status: apiregistrationv1.ConditionTrue}
	got := explainInbound(apiclient.Response{Err: apiclient.ErrTimeout}, available)
	if got.Reason != Timeout || !strings.Contains(got.Fix, "egress") || strings.Contains(got.Fix, "firewall") {
		t.Errorf("%+v", got)
	}
}

func TestAnInvalidPartIsBlamedOnItsGroupVersion(t *testing.T) {
	path := func(parameters, schema string) string {
		return fmt.Sprintf(`{"parameters": [%s], "get": {"responses": {
			"200": {"description": "", "schema": {"$ref": "#/definitions/%s"}}}}}`, parameters, schema)
	}
	var document parts
	err := json.Unmarshal(fmt.Appendf(nil, `{
		"paths": {"/apis/sound/v1/a": %s, "/apis/dropped/v1/a": %s, "/apis/slash/v1/a": %s, "/apis/anyof/v1/a": %s},
		"definitions": {
			"Loop": {"type": "object", "properties": {"next": {"$ref": "#/definitions/Loop"}}},
			"List": {"type": "object", "properties": {"item": {"$ref": "#/definitions/example.com~1Item"}}},
			"example.com/Item": {"type": "string"},
			"Port": {"anyOf": [{"type": "string"}]}}}`,
		path("", "Loop"), path(`{"$ref": "#/parameters/pretty"}`, "Loop"),
		path("", "List"), path("", "Port")), &document)
	if err != nil {
		t.Fatal(err)
	}
	want := []string{"anyof/v1", "dropped/v1", "slash/v1"}
	if got := document.invalidGroupVersions(); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestACheckThatGetsNoAnswerDoesNotPass(t *testing.T) {
	c := newClient(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/one") {
			http.NotFound(w, r)
			return
		}
		panic(http.ErrAbortHandler)
	})
	r := &resource{page: &page{first: &metav1.ObjectMeta{Name: "one"}}}
	for name, finding := range map[string]result.Result{
		"storage":      c.checkStorage(t.Context(), r.GroupVersion()),
		"owner lookup": c.checkOwnerLookup(t.Context(), r),
	} {
		if finding.Outcome != result.NotChecked {
			t.Errorf("%s: %+v", name, finding)
		}
	}
}

// hostWith serves discovery for the given group versions, each with all the resources of the features.
func hostWith(t *testing.T, served map[string][]*feature) *Client {
	return newClient(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		var groups metav1.APIGroupList
		for groupVersion, features := range served {
			group, version, _ := strings.Cut(groupVersion, "/")
			versions := []metav1.GroupVersionForDiscovery{{GroupVersion: groupVersion, Version: version}}
			groups.Groups = append(groups.Groups, metav1.APIGroup{Name: group, Versions: versions})
			if r.URL.Path != "/apis/"+groupVersion {
				continue
			}
			var list metav1.APIResourceList
			for _, f := range features {
				for _, resource := range f.resources() {
					list.APIResources = append(list.APIResources, metav1.APIResource{Name: resource.Resource})
				}
			}
			_ = json.NewEncoder(w).Encode(list)
			return
		}
		_ = json.NewEncoder(w).Encode(groups)
	})
}

func TestReadiness(t *testing.T) {
	host := hostWith(t, map[string][]*feature{"flowcontrol.apiserver.k8s.io/v1beta3": {flowControl}})
	failing := func(body string) apiclient.Response {
		return apiclient.Response{Code: http.StatusInternalServerError, Body: []byte(body)}
	}
	waiting := failing("[-]informer-sync failed: reason withheld\n")
	for name, test := range map[string]struct {
		symptoms Symptoms
		want     string
		says     []string
	}{
		"ready": {Symptoms{Readyz: apiclient.Response{Code: http.StatusOK}}, "Passed", nil},
		"the informers are named": {
			Symptoms{
				Readyz: waiting, InformerSync: failing("not started yet: [*v1.MutatingAdmissionPolicy *v1.FlowSchema]"),
			},
			"Failed VersionNotServed",
			[]string{"needs flowcontrol v1, and this host serves v1beta3", "v0.26 to v0.28",
				"--enable-priority-and-fairness=false --disable-admission-plugins=MutatingAdmissionPolicy,"},
		},
		"only the release is known": {
			Symptoms{
				Readyz: waiting, Version: apiclient.Response{Code: http.StatusOK, Body: []byte(`{"major": "1", "minor": "24+"}`)},
			},
			"Failed VersionNotServed", []string{"needs flowcontrol v1beta2", "APIPriorityAndFairness=false"},
		},
		"a served API is forbidden": {
			Symptoms{Readyz: waiting, Log: `failed to list *v1beta3.FlowSchema: User "a" cannot list ` +
				`resource "flowschemas" in API group "flowcontrol.apiserver.k8s.io" at the cluster scope`},
			"Failed NotPermitted", []string{"flowschemas"},
		},
		"a negotiating server waits for no version": {
			Symptoms{Readyz: failing("[-]informer-sync failed: x\n[-]host-apis failed: x\n")}, "Failed NotReady", nil,
		},
		"etcd is down": {Symptoms{Readyz: failing("[-]etcd failed: x\n")}, "Failed NotReady", []string{"etcd"}},
		"it needs a kubelet": {
			Symptoms{Readyz: failing("[-]metric-storage-ready failed: x\n")},
			"NotChecked",
			[]string{"metric-storage-ready"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			results := host.Readiness(t.Context(), test.symptoms)
			if len(results) != 1 {
				t.Fatalf("got %+v, want one result", results)
			}
			if strings.TrimSpace(fmt.Sprint(results[0].Outcome, " ", results[0].Reason)) != test.want {
				t.Fatalf("got %+v, want %s", results, test.want)
			}
			for _, part := range test.says {
				if !strings.Contains(results[0].Message+results[0].Fix, part) {
					t.Errorf("%+v does not say %q", results[0], part)
				}
			}
		})
	}
}

func TestRunningOutOfTimeIsNotHiddenByAnotherSkippedResource(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	late := newClient(t, http.NotFound).checkList(ctx, &resource{})
	merged := merge([]*resource{{}, {}}, []result.Result{notChecked("it needs a selector"), late}, "")
	if len(merged) != 1 || merged[0].Outcome != result.NotChecked || !merged[0].Incomplete {
		t.Errorf("got %+v", merged)
	}
}
