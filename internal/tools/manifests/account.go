package manifests

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
)

// workloads returns the workloads behind the APIServices, or else all of them.
func (m Set) workloads() []*unstructured.Unstructured {
	all := m.ofKind("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController")
	if !slices.ContainsFunc(all, m.behindAPIService) {
		return all
	}
	return slices.DeleteFunc(all, func(w *unstructured.Unstructured) bool { return !m.behindAPIService(w) })
}

func podOf(workload *unstructured.Unstructured) corev1.PodSpec {
	var pod corev1.PodSpec
	spec, _, _ := unstructured.NestedMap(workload.Object, "spec", "template", "spec")
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(spec, &pod) // the host judges it later
	return pod
}

func accountOf(workload *unstructured.Unstructured) string {
	return namespaceOf(workload) + "/" + cmp.Or(
		stringAt(workload, "spec", "template", "spec", "serviceAccountName"),
		stringAt(workload, "spec", "template", "spec", "serviceAccount"),
		"default")
}

// otherIdentity says why the server does not act as its ServiceAccount. It is empty if any of its workloads may.
func (m Set) otherIdentity() string {
	var reason string
	for _, workload := range m.workloads() {
		switch {
		case !m.hasToken(workload):
			reason = describeObject(workload) + " mounts no ServiceAccount token"
		case slices.ContainsFunc(podOf(workload).Containers, takesKubeconfig):
			reason = describeObject(workload) + " is started with a kubeconfig"
		default:
			return ""
		}
		reason += ", so the manifests do not show who the server is. If it is a ServiceAccount, use --service-account"
	}
	return reason
}

func (m Set) hasToken(workload *unstructured.Unstructured) bool {
	pod := podOf(workload)
	for _, volume := range pod.Volumes {
		isToken := func(source corev1.VolumeProjection) bool { return source.ServiceAccountToken != nil }
		if volume.Projected != nil && slices.ContainsFunc(volume.Projected.Sources, isToken) {
			return true
		}
	}
	if pod.AutomountServiceAccountToken != nil {
		return *pod.AutomountServiceAccountToken
	}
	return !slices.ContainsFunc(m.ofKind("ServiceAccount"), func(account *unstructured.Unstructured) bool {
		mounts, set, _ := unstructured.NestedBool(account.Object, "automountServiceAccountToken")
		return set && !mounts && namespaceOf(account)+"/"+account.GetName() == accountOf(workload)
	})
}

var kubeconfigFlag = regexp.MustCompile(`(^|\s)--?kubeconfig(=\S|\s+[^-\s])`)

func takesKubeconfig(container corev1.Container) bool {
	return kubeconfigFlag.MatchString(strings.Join(slices.Concat(container.Command, container.Args), " "))
}

// chooseAccount takes the ServiceAccount of the server's workloads, and otherwise the only ServiceAccount.
func (m Set) chooseAccount(flag string) (types.NamespacedName, error) {
	if flag != "" {
		namespace, name, _ := strings.Cut(flag, "/")
		if len(validation.IsDNS1123Label(namespace)) > 0 || len(validation.IsDNS1123Subdomain(name)) > 0 {
			return types.NamespacedName{}, fmt.Errorf("the ServiceAccount %q is not a valid NAMESPACE/NAME", flag)
		}
		return types.NamespacedName{Namespace: namespace, Name: name}, nil
	}
	running := sets.New[string]()
	declared := sets.New[string]()
	for _, workload := range m.workloads() {
		running.Insert(accountOf(workload))
	}
	for _, account := range m.ofKind("ServiceAccount") {
		declared.Insert(namespaceOf(account) + "/" + account.GetName())
	}
	for _, candidates := range [][]string{sets.List(running), sets.List(declared)} {
		if len(candidates) == 1 {
			return m.chooseAccount(candidates[0])
		}
		if len(candidates) > 1 {
			return types.NamespacedName{}, fmt.Errorf("the manifests have several ServiceAccounts: "+
				"name the server's with --service-account, as one of %s", strings.Join(candidates, ", "))
		}
	}
	return types.NamespacedName{}, errors.New("the manifests have no ServiceAccount and no workload: " +
		"add the server's, or name it with --service-account=NAMESPACE/NAME. Subdirectories are not read")
}

func (m Set) behindAPIService(workload *unstructured.Unstructured) bool {
	podLabels, _, _ := unstructured.NestedStringMap(workload.Object, "spec", "template", "metadata", "labels")
	for _, service := range m.ofKind("Service") {
		selector, _, _ := unstructured.NestedStringMap(service.Object, "spec", "selector")
		selects := len(selector) > 0 && labels.SelectorFromSet(selector).Matches(labels.Set(podLabels))
		if !selects || namespaceOf(service) != namespaceOf(workload) {
			continue
		}
		for _, apiService := range m.ofKind("APIService") {
			if stringAt(apiService, "spec", "service", "name") == service.GetName() &&
				stringAt(apiService, "spec", "service", "namespace") == namespaceOf(service) {
				return true
			}
		}
	}
	return false
}
