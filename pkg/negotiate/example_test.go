package negotiate_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/pkg/negotiate"
)

// hostWith stands in for a kube-apiserver that serves one resource, with one object.
func hostWith(groupVersion, resource, kind, spec string) *httptest.Server {
	mux := http.NewServeMux()
	answer := func(path, body string) {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, body) })
	}
	answer("/apis/"+groupVersion, fmt.Sprintf(`{"groupVersion":%q,"resources":[{"name":%q}]}`, groupVersion, resource))
	answer("/apis/"+groupVersion+"/"+resource, fmt.Sprintf(`{"kind":"%sList","metadata":{"resourceVersion":"1"},
		"items":[{"metadata":{"name":"example","resourceVersion":"1"},"spec":%s}]}`, kind, spec))
	return httptest.NewServer(mux)
}

// A client asks for flowcontrol v1, and the host, like Kubernetes 1.25, has only v1beta2.
func Example() {
	server := hostWith("flowcontrol.apiserver.k8s.io/v1beta2", "prioritylevelconfigurations", "PriorityLevelConfiguration",
		`{"type":"Limited","limited":{"assuredConcurrencyShares":7}}`)
	defer server.Close()
	config := &rest.Config{Host: server.URL}

	host := negotiate.New()
	if err := host.Wrap(config); err != nil {
		log.Fatal(err)
	}

	client := kubernetes.NewForConfigOrDie(config)
	levels, err := client.FlowcontrolV1().PriorityLevelConfigurations().List(context.Background(), metav1.ListOptions{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("shares:", *levels.Items[0].Spec.Limited.NominalConcurrencyShares)
	for _, api := range host.Status() {
		if api.State == negotiate.Converted {
			fmt.Println(api.Resource, api.State, api.Version)
		}
	}
	// Output:
	// shares: 7
	// prioritylevelconfigurations Converted v1beta2
}

// A server depends on a custom resource whose field was renamed in v2.
func ExampleAPI() {
	server := hostWith("example.com/v1", "widgets", "Widget", `{"size":3}`)
	defer server.Close()
	config := &rest.Config{Host: server.URL}

	host := negotiate.New(negotiate.API{
		Feature: "widgets", Group: "example.com", Resource: "widgets", Kind: "Widget", Versions: []string{"v2", "v1"},
		Convert: func(widget *unstructured.Unstructured) error {
			size, found, err := unstructured.NestedInt64(widget.Object, "spec", "size")
			if !found || widget.GetAPIVersion() != "example.com/v1" {
				return err
			}
			unstructured.RemoveNestedField(widget.Object, "spec", "size")
			return unstructured.SetNestedField(widget.Object, size, "spec", "replicas")
		},
	})
	if err := host.Wrap(config); err != nil {
		log.Fatal(err)
	}

	v2 := schema.GroupVersionResource{Group: "example.com", Version: "v2", Resource: "widgets"}
	widgets, err := dynamic.NewForConfigOrDie(config).Resource(v2).List(context.Background(), metav1.ListOptions{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(widgets.Items[0].GetAPIVersion(), widgets.Items[0].Object["spec"])
	// Output: example.com/v2 map[replicas:3]
}

// An operator who relies on mutating policies does not want the server to start without them.
func ExampleNegotiator_AddFlags() {
	server := hostWith("admissionregistration.k8s.io/v1", "validatingadmissionpolicies", "ValidatingAdmissionPolicy", `{}`)
	defer server.Close()

	host := negotiate.New()
	flags := pflag.NewFlagSet("server", pflag.ExitOnError)
	host.AddFlags(flags)
	if err := flags.Parse([]string{"--negotiate-mutating-policy=required"}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(host.Wrap(&rest.Config{Host: server.URL}))
	// Output:
	// --negotiate-mutating-policy is required, but kube-apiserver serves none of v1, v1beta1, v1alpha1 of mutatingadmissionpolicies.admissionregistration.k8s.io: enable the API, or set the flag to auto
	// --negotiate-mutating-policy is required, but kube-apiserver serves none of v1, v1beta1, v1alpha1 of mutatingadmissionpolicybindings.admissionregistration.k8s.io: enable the API, or set the flag to auto
}
