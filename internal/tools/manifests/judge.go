package manifests

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/skewsafe/skewsafe/internal/tools/checks"
	"github.com/skewsafe/skewsafe/internal/tools/harness"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// Check is the name of the check that kubectl apply would accept the manifests.
const Check = "manifests"

const manifestsRefused result.Reason = "ManifestsRefused"

// servedKinds maps each kind that a host serves to its resource.
type servedKinds map[schema.GroupVersionKind]metav1.APIResource

func discoverKinds(t harness.T, host *harness.Host) servedKinds {
	_, lists, err := host.Client.Discovery().ServerGroupsAndResources()
	harness.Must(t, err)
	kinds := servedKinds{}
	for _, list := range lists {
		for _, resource := range list.APIResources {
			if !strings.Contains(resource.Name, "/") {
				kinds[schema.FromAPIVersionAndKind(list.GroupVersion, resource.Kind)] = resource
			}
		}
	}
	return kinds
}

// whyNot says why a kind is not served. It returns "" for a kind that a CustomResourceDefinition may add.
func (kinds servedKinds) whyNot(kind schema.GroupVersionKind) string {
	builtIn := !strings.Contains(kind.Group, ".") || scheme.Scheme.IsGroupRegistered(kind.Group)
	alternatives := sets.New[string]()
	for served := range kinds {
		builtIn = builtIn || served.Group == kind.Group
		if strings.EqualFold(served.Kind, kind.Kind) {
			alternatives.Insert(served.GroupVersion().String() + " " + served.Kind)
		}
	}
	unserved := fmt.Sprintf("kube-apiserver does not serve %s %s", kind.GroupVersion(), kind.Kind)
	switch {
	case alternatives.Len() > 0 && (builtIn || strings.HasSuffix(kind.Group, ".k8s.io")):
		return unserved + ", but " + strings.Join(sets.List(alternatives), " and ")
	case builtIn:
		return unserved + ", and has no kind of that name at all. It is misspelt, or not in this Kubernetes version"
	}
	return ""
}

func newInvalidObjectResult(object *unstructured.Unstructured, why string) result.Result {
	return result.Fail(manifestsRefused, describeObject(object)+": "+why,
		"kubectl apply fails in the same way. Correct the object, or use an apiVersion that is served.").For(Check)
}

// judge asks the host about every object, with a dry run for those that Install leaves out. installable is false if
// the host does not serve one that Install needs.
func (m Set) judge(t harness.T, host *harness.Host) (results []result.Result, installable bool) {
	if len(m.objects) == 0 {
		return nil, true
	}
	kinds := discoverKinds(t, host)
	installable = true
	custom := sets.New[string]()
	skip := func(message string) { results = append(results, result.Skip(message).For(Check)) }
	var unrendered, judged int
	for _, object := range m.objects {
		kind := object.GroupVersionKind()
		resource, served := kinds[kind]
		switch {
		case !served && kinds.whyNot(kind) == "":
			custom.Insert(kind.GroupKind().String())
		case !served:
			results = append(results, newInvalidObjectResult(object, kinds.whyNot(kind)))
			installable = installable && !isApplied(object)
		case isApplied(object):
			judged++
		case slices.Contains(m.unrendered, object):
			unrendered++
		default:
			if err := dryRun(t, host, object, resource); err == nil || apierrors.IsAlreadyExists(err) {
				judged++
			} else if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
				results = append(results, newInvalidObjectResult(object, err.Error()))
			} else {
				skip(fmt.Sprintf("%s depends on the cluster: %v", describeObject(object), err))
			}
		}
	}
	if custom.Len() > 0 {
		skip("these kinds are not built in: " + strings.Join(sets.List(custom), ", "))
	}
	if unrendered > 0 {
		skip(fmt.Sprintf("the contents of %d objects, which belong to a kustomization. %s", unrendered,
			renderKustomization))
	}
	if judged > 0 {
		message := fmt.Sprintf("%d of the %d objects were given to kube-apiserver", judged, len(m.objects))
		results = append(results, result.Result{Check: Check, Outcome: result.Passed, Message: message})
	}
	return results, installable
}

// dryRun creates an object as a dry run, with the strict validation that kubectl asks for.
func dryRun(t harness.T, host *harness.Host, object *unstructured.Unstructured, resource metav1.APIResource) error {
	collection := path.Join("/apis", object.GetAPIVersion())
	if object.GroupVersionKind().Group == "" {
		collection = path.Join("/api", object.GetAPIVersion())
	}
	namespace := ""
	if resource.Namespaced {
		namespace = namespaceOf(object)
		createNamespace(t, host, namespace)
		collection = path.Join(collection, "namespaces", namespace)
	}
	object = withoutClusterMetadata(object, namespace)
	if object.GetKind() == "Service" && stringAt(object, "spec", "clusterIP") != "None" {
		// Whether these are valid depends on the cluster's network.
		for _, field := range []string{"clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"} {
			unstructured.RemoveNestedField(object.Object, "spec", field)
		}
	}
	body, err := object.MarshalJSON()
	harness.Must(t, err)
	return host.Client.Discovery().RESTClient().Verb(http.MethodPost).AbsPath(collection, resource.Name).Body(body).
		SetHeader("Content-Type", "application/json").
		Param("dryRun", metav1.DryRunAll).Param("fieldValidation", metav1.FieldValidationStrict).
		Do(t.Context()).Error()
}

// JudgeAPIServices fails each APIService that points at the server for a version that it does not serve. A Service
// that has none of the server's versions belongs to another server, unless no Service has any.
func (m Set) JudgeAPIServices(serves func(schema.GroupVersion) bool) []result.Result {
	serviceOf := func(apiService *unstructured.Unstructured) string {
		return stringAt(apiService, "spec", "service", "namespace") + "/" +
			stringAt(apiService, "spec", "service", "name")
	}
	own := sets.New[string]()
	var unserved []*unstructured.Unstructured
	for _, apiService := range m.ofKind("APIService") {
		if serves(groupVersionOf(apiService)) {
			own.Insert(serviceOf(apiService))
		} else {
			unserved = append(unserved, apiService)
		}
	}
	var results []result.Result
	for _, apiService := range unserved {
		if own.Len() == 0 || own.Has(serviceOf(apiService)) {
			results = append(results, result.Fail(checks.NotServed,
				fmt.Sprintf("%s is for %s, which the server does not serve. It would never be Available, which breaks "+
					"discovery and blocks the deletion of every namespace", describeObject(apiService),
					groupVersionOf(apiService)),
				"Remove the APIService, or correct its group and version. If a flag or a variable of the server "+
					"chooses them, set it here too.").For(Check))
		}
	}
	return results
}
