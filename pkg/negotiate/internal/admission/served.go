package admission

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/tracker"
)

// Resources describes the API resources that a server serves.
type Resources struct {
	GroupVersions []schema.GroupVersion
	// Kinds tells which resources each group version has.
	Kinds runtime.EquivalentResourceMapper
}

// scope is an immutable snapshot of the served resources.
type scope struct {
	Resources
	// serializer decodes every version that the server knows, served or not.
	serializer runtime.NegotiatedSerializer
	// groups is nil until they are known. It only grows, and may have groups that Resources lacks.
	groups sets.Set[string]
	// generation counts the changes.
	generation int
}

// served holds the current scope.
type served struct {
	mu      sync.Mutex
	current scope
	changed tracker.Signal
}

func (s *served) get() (scope, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current, s.changed.Next()
}

func (s *served) set(resources Resources, serializer runtime.NegotiatedSerializer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current.Resources = resources
	s.current.serializer = serializer
	s.current.groups = s.current.groups.Clone()
	for _, gv := range resources.GroupVersions {
		s.current.groups.Insert(gv.Group)
	}
	s.current.generation++
	s.changed.Fire()
}

// add widens the scope for a write to a group that was not known.
func (s *served) add(groups []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.current.groups.HasAll(groups...) {
		s.current.groups = s.current.groups.Clone().Insert(groups...)
		s.current.generation++
		s.changed.Fire()
	}
}

// groupsOf returns the groups through which a rule can match a write.
func groupsOf(a admission.Attributes, o admission.ObjectInterfaces) []string {
	groups := []string{a.GetResource().Group}
	if o == nil || o.GetEquivalentResourceMapper() == nil {
		return groups
	}
	mapper := o.GetEquivalentResourceMapper()
	for _, equivalent := range mapper.EquivalentResourcesFor(a.GetResource(), a.GetSubresource()) {
		if !slices.Contains(groups, equivalent.Group) {
			groups = append(groups, equivalent.Group)
		}
	}
	return groups
}

// canMatch reports whether the rules of a policy or binding can match a write to this server. As in upstream, an empty
// list of rules matches everything.
func (s scope) canMatch(rules []admissionv1.RuleWithOperations) bool {
	return len(rules) == 0 || slices.ContainsFunc(rules, func(rule admissionv1.RuleWithOperations) bool {
		return slices.Contains(rule.APIGroups, "*") || s.groups.HasAny(rule.APIGroups...)
	})
}

// unknownVersions returns a warning for each served resource that the rules name only at versions that the server does
// not know. On a replica that does know them, the rules would match every version, as an equivalent resource.
func (s scope) unknownVersions(subject string, rules []admissionv1.RuleWithOperations) []string {
	named := map[schema.GroupResource]sets.Set[string]{}
	for _, rule := range rules {
		for group := range s.groups {
			if !slices.Contains(rule.APIGroups, group) && !slices.Contains(rule.APIGroups, "*") {
				continue
			}
			for _, resource := range rule.Resources {
				resource, _, _ = strings.Cut(resource, "/")
				key := schema.GroupResource{Group: group, Resource: resource}
				named[key] = named[key].Union(sets.New(rule.APIVersions...))
			}
		}
	}
	var warnings []string
	for resource, versions := range named {
		versions = versions.Union(named[schema.GroupResource{Group: resource.Group, Resource: "*"}])
		served := s.versionsOf(resource)
		if len(served) > 0 && !versions.Has("*") && !versions.HasAny(served...) && !s.knowsAny(resource, versions) {
			warnings = append(warnings, fmt.Sprintf("%s never matches %s on this replica: it names %s, "+
				"which the replica does not know. The replica serves %s: add that to its apiVersions",
				subject, resource, strings.Join(sets.List(versions), ", "), strings.Join(served, ", ")))
		}
	}
	return warnings
}

// knowsAny reports whether the server can decode the resource at one of the versions.
func (s scope) knowsAny(resource schema.GroupResource, versions sets.Set[string]) bool {
	if s.serializer == nil {
		return false
	}
	info, found := runtime.SerializerInfoForMediaType(s.serializer.SupportedMediaTypes(), runtime.ContentTypeJSON)
	if !found {
		return false
	}
	kind := "WatchEvent" // Every version has this kind, so it stands for the resource "*".
	if resource.Resource != "*" {
		kind = s.Kinds.KindFor(resource.WithVersion(s.versionsOf(resource)[0]), "").Kind
	}
	return slices.ContainsFunc(versions.UnsortedList(), func(version string) bool {
		wanted := schema.GroupVersionKind{Group: resource.Group, Version: version, Kind: kind}
		_, _, err := info.Serializer.Decode([]byte("{}"), &wanted, nil)
		return err == nil
	})
}

func (s scope) versionsOf(resource schema.GroupResource) []string {
	var versions []string
	for _, gv := range s.GroupVersions {
		if gv.Group != resource.Group {
			continue
		}
		if resource.Resource == "*" || !s.Kinds.KindFor(gv.WithResource(resource.Resource), "").Empty() {
			versions = append(versions, gv.Version)
		}
	}
	return versions
}

// namedRules returns the resource rules of match without their resourceNames, in the form that webhooks use.
func namedRules(match *admissionv1.MatchResources) []admissionv1.RuleWithOperations {
	if match == nil {
		return nil
	}
	var rules []admissionv1.RuleWithOperations
	for _, rule := range match.ResourceRules {
		rules = append(rules, rule.RuleWithOperations)
	}
	return rules
}
