package record

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A replica that lacks a resource answers 404 for its objects, and the garbage collector then deletes their
// dependents. So a new resource is gated like a field, by a marker in the lists of fields:
//
//   - In the resource's own state, the marker allows creates, and is persisted while objects may exist.
//   - In the states of older resources, which are all that an older release reads, it keeps that release from starting.
//
// The marker is added to the older states first, and removed from them last.
const markerPrefix = "resource:"

// Marker returns the name that stands for a gated resource in lists of fields.
func Marker(resource schema.GroupResource) string { return markerPrefix + resource.String() }

func isForeignMarker(name string, resource schema.GroupResource) bool {
	return strings.HasPrefix(name, markerPrefix) && name != Marker(resource)
}

// GatedSince returns the release that added the resource, if creating its objects is gated.
func (r WriteRules) GatedSince() (Release, bool) {
	if r.Adoption == nil || r.Adoption.Gate == nil {
		return Release{}, false
	}
	since, err := ParseRelease(r.Adoption.Gate.Since)
	return since, err == nil
}

// WithMarkers adds the markers of gated resources to a replica's support for a resource that was added in since.
func (s Snapshot) WithMarkers(support Support, resource schema.GroupResource, since Release, c Compatibility) Support {
	var known, allowed []string
	for other, e := range s.Entries {
		added, gated := e.GatedSince()
		if !gated || e.Adoption.Gate.Component != c.Component || (other != resource && since.AtLeast(added)) {
			continue
		}
		if c.Release.AtLeast(added) {
			known = append(known, Marker(other))
		}
		if c.Minimum.AtLeast(added) {
			allowed = append(allowed, Marker(other))
		}
	}
	slices.Sort(known)
	slices.Sort(allowed)
	support.KnownFields = slices.Concat(support.KnownFields, known)
	support.AllowedFields = slices.Concat(support.AllowedFields, allowed)
	return support
}

// orderMarkers corrects next, the agreed state of a resource, so that markers are added and removed in the safe order.
func (s Snapshot) orderMarkers(resource schema.GroupResource, next State) State {
	own := []string{Marker(resource)}
	if !s.olderResourcesAllow(resource) {
		next.AllowedFields = Without(next.AllowedFields, own)
		next.PersistedFields = Without(next.PersistedFields, Without(own, s.Entries[resource].PersistedFields))
	}
	for other, e := range s.Entries {
		marker := Marker(other)
		if other != resource && !slices.Contains(next.AllowedFields, marker) && !slices.Contains(e.PersistedFields, marker) {
			next.PersistedFields = Without(next.PersistedFields, []string{marker})
		}
	}
	return next
}

// olderResourcesAllow reports whether the resource's marker is allowed in the state of every older resource. This takes
// into account replicas that lack the new resource, because they store the older ones.
func (s Snapshot) olderResourcesAllow(resource schema.GroupResource) bool {
	marker := Marker(resource)
	for other, e := range s.Entries {
		if other == resource || slices.Contains(e.AllowedFields, marker) {
			continue
		}
		for _, replica := range s.Replicas(other) {
			if slices.Contains(replica.Resources[other.Resource].KnownFields, marker) {
				return false
			}
		}
	}
	return true
}

// DependsOnOtherStates reports whether changing a resource's state to next is safe only while no other state changes.
func (s Snapshot) DependsOnOtherStates(resource schema.GroupResource, next State) bool {
	before := s.Entries[resource].State
	allowsOwn := slices.Contains(Without(next.AllowedFields, before.AllowedFields), Marker(resource))
	dropsForeign := slices.ContainsFunc(Without(before.PersistedFields, next.PersistedFields), func(name string) bool {
		return isForeignMarker(name, resource)
	})
	return allowsOwn || dropsForeign
}

// OldestRelease returns the oldest release that can read a resource in the given state. needs are the releases that
// added its versions and fields, and floor is the first release that used the library.
func (s Snapshot) OldestRelease(resource schema.GroupResource, state State, needs []Release, floor Release) Release {
	if _, gated := s.Entries[resource].GatedSince(); gated && !slices.Contains(state.PersistedFields, Marker(resource)) {
		return floor // No objects exist, and none can be created.
	}
	releases := append([]Release{floor}, needs...)
	for other, e := range s.Entries {
		if since, gated := e.GatedSince(); gated && slices.Contains(state.PersistedFields, Marker(other)) {
			releases = append(releases, since)
		}
	}
	return slices.MaxFunc(releases, Release.Compare)
}
