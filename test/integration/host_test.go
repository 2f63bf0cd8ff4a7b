package integration

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

func TestReadyWithNoCheckExcluded(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		response, err := controlplane.Get(t, c.server.Config(), "/readyz?verbose")
		must(t, err)
		contains(t, "/readyz", response.Body, "[+]informer-sync ok", "[+]etcd ok", "priority-and-fairness-config-consumer ok", "readyz check passed")
		equal(t, "a check is excluded", strings.Contains(response.Body, "excluded"), false)
	})
}

func TestStockWiringFailsOn128(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "1.28")
	stock := c.StartServer(t, controlplane.ServerOptions{Program: controlplane.StockAPIServer, NoWait: true, Flags: []string{"--etcd-prefix=/stock"}})
	waitForLog(t, stock.Process, "failed to list *v1.FlowSchema: the server could not find the requested resource")
	controlplane.Eventually(t, "it to listen", func() error {
		_, err := controlplane.Get(t, stock.Config(), "/livez")
		return err
	})
	_, err := versioned.NewForConfigOrDie(stock.Config()).SkewsafeV1().WorkerPools(c.namespace).Create(t.Context(), newPool("a"), metav1.CreateOptions{})
	contains(t, "the error of a create", fmt.Sprint(err), "not yet ready to handle request")
	contains(t, "/readyz", fmt.Sprint(stock.Ready(t)), "[-]informer-sync failed")
}

func TestSkewzAndOneLogLineTellWhatWasChosen(t *testing.T) {
	want := map[string]map[string]string{
		"1.28": {"flowschemas": "Converted v1beta3", "validatingadmissionpolicies": "Absent ", "mutatingadmissionpolicies": "Absent "},
		"1.34": {"flowschemas": "Native v1", "validatingadmissionpolicies": "Native v1", "mutatingadmissionpolicies": "Absent "},
		"1.37": {"flowschemas": "Native v1", "validatingadmissionpolicies": "Native v1", "mutatingadmissionpolicies": "Native v1"},
	}
	onEachHost(t, func(t *testing.T, c *cluster) {
		response, err := controlplane.Get(t, c.server.Config(), "/skewz")
		must(t, err)
		var skewz struct {
			APIs []struct{ Resource, State, Version string }
		}
		must(t, json.Unmarshal([]byte(response.Body), &skewz))
		got := map[string]string{}
		for _, api := range skewz.APIs {
			got[api.Resource] = api.State + " " + api.Version
			equal(t, "log lines about "+api.Resource, strings.Count(c.server.Logs(), `"`+api.Resource+`.`), 1)
		}
		for resource, outcome := range want[c.Minor] {
			equal(t, resource, got[resource], outcome)
		}
	})
}

func TestFlowSchemaClassifiesDirectRequests(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		apiVersion := "flowcontrol.apiserver.k8s.io/v1"
		if c.Minor == "1.28" {
			apiVersion += "beta3"
		}
		c.Apply(t, fmt.Sprintf(`
apiVersion: %s
kind: FlowSchema
metadata: {name: %[2]s}
spec:
  matchingPrecedence: 500
  priorityLevelConfiguration: {name: workload-low}
  rules:
  - subjects: [{kind: User, user: {name: %[2]s}}]
    nonResourceRules: [{verbs: ["*"], nonResourceURLs: ["*"]}]
`, apiVersion, c.namespace))
		response, err := controlplane.Get(t, c.Config(), "/apis/"+apiVersion+"/flowschemas/"+c.namespace)
		must(t, err)
		var schema metav1.PartialObjectMetadata
		must(t, json.Unmarshal([]byte(response.Body), &schema))

		user := controlplane.WithCert(c.server.Config(), c.CA.Client(t, c.namespace))
		controlplane.Eventually(t, "the FlowSchema to classify", func() error {
			response, err := controlplane.Get(t, user, "/version")
			must(t, err)
			if got := response.Header.Get(flowcontrolv1.ResponseHeaderMatchedFlowSchemaUID); got == "" || got != string(schema.UID) {
				return fmt.Errorf("matched %q, want %q", got, schema.UID)
			}
			return nil
		})
	})
}

func TestMissingNamespaceIsRefused(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		_, err := c.client.SkewsafeV1().WorkerPools("missing").Create(t.Context(), newPool("a"), metav1.CreateOptions{})
		contains(t, "the error", fmt.Sprint(err), `namespaces "missing" not found`)
	})
}

func TestWebhooksMutateThenValidate(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		webhook := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var review admissionv1.AdmissionReview
			if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
				t.Error(err)
				return
			}
			review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: r.URL.Path == "/Mutating"}
			if review.Response.Allowed {
				review.Response.PatchType = new(admissionv1.PatchTypeJSONPatch)
				review.Response.Patch = []byte(`[{"op": "replace", "path": "/spec/template/image", "value": "mutated"}]`)
			} else {
				review.Response.Result = &metav1.Status{Message: "saw " + string(review.Request.Object.Raw)}
			}
			_ = json.NewEncoder(w).Encode(review)
		}))
		defer webhook.Close()
		ca, err := cert.EncodeCertificates(webhook.Certificate())
		must(t, err)
		for _, kind := range []string{"Mutating", "Validating"} {
			c.Apply(t, fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: %[1]sWebhookConfiguration
metadata: {name: %[2]s}
webhooks:
- name: pools.example.com
  clientConfig: {url: "%[3]s/%[1]s", caBundle: %[4]s}
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[2]s}}
  rules: [{apiGroups: [skewsafe.example.com], apiVersions: [v1], resources: [workerpools], operations: [CREATE]}]
  admissionReviewVersions: [v1]
  sideEffects: None
`, kind, c.namespace, webhook.URL, base64.StdEncoding.EncodeToString(ca)))
		}
		controlplane.Eventually(t, "a denial of the mutated pool", func() error {
			_, err := c.pools.Create(t.Context(), newPool("a"), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			if !strings.Contains(fmt.Sprint(err), `"image":"mutated"`) {
				return fmt.Errorf("got %w", err)
			}
			return nil
		})
	})
}
