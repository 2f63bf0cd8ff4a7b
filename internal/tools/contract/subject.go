package contract

import (
	"cmp"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// An object is of any kind.
type object = unstructured.Unstructured

// A ref names an object that a rule run may write. It never comes from the server unchecked.
type ref struct{ namespace, name string }

// A subject is one resource at one version.
type subject struct {
	*run
	resource   schema.GroupVersionResource
	kind       string
	namespaced bool
	verbs      sets.Set[string]
	// subresources holds those of status and scale that can be read and updated.
	subresources []string
	// example is nil if the user gave none.
	example *object

	results []result.Result
	// named holds every object that may have been created.
	named []ref
	// strays describes objects that were created under a name that cannot safely be deleted.
	strays []string
	// staleGet is the first get that did not show a finished write.
	staleGet *response
	// hung is the first request that got no answer. No further rule is tried.
	hung *response
	// suspended is the rule run that waits for the restart.
	suspended *ruleRun
}

// chooseSubjects returns, for each resource, the versions that have an example, or else the preferred one.
func (r *run) chooseSubjects() [][]*subject {
	var resources [][]*subject
	for _, api := range r.APIs {
		for _, resource := range api.APIResources {
			if strings.Contains(resource.Name, "/") {
				continue
			}
			s := r.newSubject(api, resource)
			i := slices.IndexFunc(resources, func(versions []*subject) bool {
				return versions[0].resource.GroupResource() == s.resource.GroupResource()
			})
			switch {
			case i < 0:
				resources = append(resources, []*subject{s})
			case s.example == nil:
			case resources[i][0].example == nil:
				resources[i][0] = s
			default:
				resources[i] = append(resources[i], s)
			}
		}
	}
	return resources
}

func (r *run) newSubject(api metav1.APIResourceList, resource metav1.APIResource) *subject {
	kind := schema.FromAPIVersionAndKind(api.GroupVersion, resource.Kind)
	s := &subject{
		run:        r,
		resource:   kind.GroupVersion().WithResource(resource.Name),
		kind:       resource.Kind,
		namespaced: resource.Namespaced,
		verbs:      sets.New(resource.Verbs...),
	}
	for _, other := range api.APIResources {
		name, ok := strings.CutPrefix(other.Name, resource.Name+"/")
		if ok && (name == "status" || name == "scale") && sets.New(other.Verbs...).HasAll("get", "update") {
			s.subresources = append(s.subresources, name)
		}
	}
	if i := slices.IndexFunc(r.Examples, func(o *object) bool { return o.GroupVersionKind() == kind }); i >= 0 {
		s.example = r.Examples[i]
	}
	return s
}

func (s *subject) String() string {
	return strings.TrimSuffix(s.resource.Resource+"."+s.resource.Version+"."+s.resource.Group, ".")
}

// writable is false for resources that can only be created, such as reviews. Those act, and store nothing.
func (s *subject) writable() bool { return s.verbs.HasAll("create", "get") }

func isNamespaced(s *subject) bool { return s.namespaced }

func (s *subject) applies(r rule) bool {
	absent := func(name string) bool { return s.resultOf(name) == nil }
	return s.verbs.HasAll(r.verbs...) && !slices.ContainsFunc(r.needs, absent) && (r.only == nil || r.only(s))
}

func (s *subject) resultOf(name string) *result.Result {
	if i := slices.IndexFunc(s.results, func(r result.Result) bool { return r.Rule == name }); i >= 0 {
		return &s.results[i]
	}
	return nil
}

func (s *subject) holds(name string) bool {
	outcome := s.resultOf(name)
	return outcome != nil && outcome.Outcome == result.Passed
}

// primaryNamespace returns the namespace for most objects, or "" if the resource has none.
func (s *subject) primaryNamespace() string {
	if !s.namespaced {
		return ""
	}
	return s.namespaces[0].Name
}

// secondaryNamespace returns a second namespace.
func (s *subject) secondaryNamespace() string { return s.namespaces[1].Name }

// collection returns the path of a namespace's objects, or of all objects for "".
func (s *subject) collection(namespace string) string { return collectionPath(s.resource, namespace) }

func (s *subject) path(r ref) string { return path.Join(s.collection(r.namespace), r.name) }

func collectionPath(resource schema.GroupVersionResource, namespace string) string {
	prefix := path.Join("/apis", resource.Group, resource.Version)
	if resource.Group == "" {
		prefix = path.Join("/api", resource.Version)
	}
	if namespace != "" {
		prefix = path.Join(prefix, "namespaces", namespace)
	}
	return path.Join(prefix, resource.Resource)
}

// baseName starts as the example's name does, because some servers require a prefix.
func (s *subject) baseName() string {
	name := ""
	if s.example != nil {
		name = cmp.Or(s.example.GetName(), s.example.GetGenerateName())
	}
	name = strings.TrimRight(name[:min(len(name), 30)], "-.")
	if name == "" || strings.ContainsAny(name, "/%?#") {
		return "skewcheck"
	}
	return name
}

// template returns the example without its status, and without the metadata that ties it to a cluster.
func (s *subject) template() *object {
	o := &object{}
	if s.example != nil {
		o = s.example.DeepCopy()
		delete(o.Object, "status")
		delete(o.Object, "metadata")
		o.SetLabels(s.example.GetLabels())
		o.SetAnnotations(s.example.GetAnnotations())
	}
	o.SetGroupVersionKind(s.resource.GroupVersion().WithKind(s.kind))
	return o
}
