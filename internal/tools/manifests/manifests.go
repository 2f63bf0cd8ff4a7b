// Package manifests loads the files that a user would apply to a cluster, and installs them on a host.
package manifests

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
)

// A Set holds the objects that the user would apply to a cluster.
type Set struct {
	objects []*unstructured.Unstructured
	// Account is the ServiceAccount under which the server runs.
	Account types.NamespacedName
	// NoRBAC says why the manifests do not show the server's permissions, if they do not.
	NoRBAC string
	// unrendered holds the objects that are the input of a kustomization, and so may be incomplete.
	unrendered []*unstructured.Unstructured
}

// UserName returns the name under which the server authenticates.
func (m Set) UserName() string {
	return serviceaccount.MakeUsername(m.Account.Namespace, m.Account.Name)
}

// Load reads paths as kubectl apply -f does. The account, as NAMESPACE/NAME, may be empty.
func Load(ctx context.Context, stdin io.Reader, paths []string, account string) (Set, error) {
	m := Set{Account: administratorAccount}
	if len(paths) == 0 {
		return m, nil
	}
	files, err := readFiles(ctx, stdin, paths)
	for _, file := range files {
		err = errors.Join(err, m.add(file))
	}
	if err != nil {
		return Set{}, fmt.Errorf("--manifests: %w", err)
	}
	m.defaultNamespaces()
	if account == "" {
		if m.NoRBAC = m.otherIdentity(); m.NoRBAC != "" {
			return m, nil
		}
	}
	m.Account, err = m.chooseAccount(account)
	return m, err
}

func (m *Set) add(f file) error {
	for _, object := range f.objects {
		if strings.Contains(object.GetAnnotations()["helm.sh/hook"], "test") {
			continue // helm template prints these, and helm install does not apply them
		}
		if isApplied(object) && object.GetName() == "" {
			return f.explain(fmt.Errorf("a %s in %s has no metadata.name", object.GetKind(), f.path))
		}
		if problems := validation.IsDNS1123Label(namespaceOf(object)); len(problems) > 0 {
			return fmt.Errorf("a %s in %s has the invalid namespace %q: render templates first",
				object.GetKind(), f.path, object.GetNamespace())
		}
		m.objects = append(m.objects, object)
		if f.kustomized {
			m.unrendered = append(m.unrendered, object)
		}
	}
	return nil
}

// defaultNamespaces does what kubectl apply --namespace would. Many charts leave the namespace of their objects out,
// and name it only where a binding refers to their ServiceAccount.
func (m Set) defaultNamespaces() {
	unplaced := sets.New[string]()
	for _, account := range m.ofKind("ServiceAccount") {
		if account.GetNamespace() == "" {
			unplaced.Insert(account.GetName())
		}
	}
	namespaces := sets.New[string]()
	for _, object := range m.ofKind("RoleBinding", "ClusterRoleBinding") {
		var binding rbacv1.RoleBinding
		_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &binding) // the host judges it later
		for _, subject := range binding.Subjects {
			if subject.Kind == rbacv1.ServiceAccountKind && unplaced.Has(subject.Name) && subject.Namespace != "" {
				namespaces.Insert(subject.Namespace)
			}
		}
	}
	for _, object := range m.objects {
		if object.GetNamespace() == "" && namespaces.Len() == 1 {
			object.SetNamespace(sets.List(namespaces)[0]) // install removes it from cluster-scoped objects
		}
	}
}

// IsEmpty reports whether there are no manifests.
func (m Set) IsEmpty() bool { return len(m.objects) == 0 }

// applied returns the objects that are applied to the host.
func (m Set) applied() []*unstructured.Unstructured {
	skipped := func(object *unstructured.Unstructured) bool { return !isApplied(object) }
	return slices.DeleteFunc(slices.Clone(m.objects), skipped)
}

func (m Set) ofKind(kinds ...string) []*unstructured.Unstructured {
	return slices.DeleteFunc(slices.Clone(m.objects), func(object *unstructured.Unstructured) bool {
		return !slices.Contains(kinds, object.GetKind())
	})
}

// GroupVersions returns the group versions of the APIServices.
func (m Set) GroupVersions() []schema.GroupVersion {
	var all []schema.GroupVersion
	for _, apiService := range m.ofKind("APIService") {
		all = append(all, groupVersionOf(apiService))
	}
	return all
}

func groupVersionOf(apiService *unstructured.Unstructured) schema.GroupVersion {
	return schema.GroupVersion{
		Group:   stringAt(apiService, "spec", "group"),
		Version: stringAt(apiService, "spec", "version"),
	}
}

func describeObject(object *unstructured.Unstructured) string {
	return "the " + object.GetKind() + " " + cmp.Or(object.GetName(), object.GetGenerateName())
}

func namespaceOf(object *unstructured.Unstructured) string {
	return cmp.Or(object.GetNamespace(), metav1.NamespaceDefault)
}

func stringAt(object *unstructured.Unstructured, fields ...string) string {
	value, _, _ := unstructured.NestedString(object.Object, fields...)
	return value
}
