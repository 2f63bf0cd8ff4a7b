package record

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Agree returns the next state for these replicas, at least one of which must store the resource. The storage version
// changes only when all of them prefer the same one. A field is allowed only while all of them allow it.
func Agree(resource string, s State, members []Replica) (State, metav1.Condition) {
	var supports []Support
	var dissenters []Replica
	for _, member := range members {
		if member.Resources == nil {
			return s, False(Agreed, "UnreadableMember", fmt.Sprintf("The member key of %q cannot be read.", member.Name))
		}
		support, stores := member.Resources[resource]
		if !stores {
			continue
		}
		supports = append(supports, support)
		if support.PreferredVersion != s.EncodingVersion {
			dissenters = append(dissenters, member)
		}
	}

	s.AllowedFields = supports[0].AllowedFields
	for _, support := range supports {
		s.AllowedFields = Intersection(s.AllowedFields, support.AllowedFields)
	}
	s.PersistedFields = Union(s.PersistedFields, s.AllowedFields...)

	preferred := supports[0].PreferredVersion
	if slices.ContainsFunc(supports, func(other Support) bool { return other.PreferredVersion != preferred }) {
		first := dissenters[0]
		return s, False(Agreed, "MixedPreferences", fmt.Sprintf(
			"%d of %d replicas prefer a storage version other than %s, such as %q, which prefers %s.",
			len(dissenters), len(supports), s.EncodingVersion, first.Name, first.Resources[resource].PreferredVersion))
	}
	s.EncodingVersion = preferred
	s.PersistedVersions = Union(s.PersistedVersions, preferred)
	return s, True(Agreed, "Unanimous", fmt.Sprintf("Every live replica prefers %s.", preferred))
}

// ApplyAgreement moves r to what the snapshot's live replicas agree on for the resource.
func (s Snapshot) ApplyAgreement(resource schema.GroupResource, r *StoredRecord) {
	before := s.Entries[resource].State
	next, condition := Agree(resource.Resource, before, s.Members[resource.Group])
	next = s.orderMarkers(resource, next)
	r.State = next
	meta.SetStatusCondition(&r.Conditions, condition)
	r.reportReplicas(resource.Resource, s.Replicas(resource))

	switched := next.EncodingVersion != before.EncodingVersion
	if switched || !slices.Equal(next.AllowedFields, before.AllowedFields) {
		r.Migration = nil
		r.Cursor = Cursor{}
	}
	if switched {
		r.ShownReplicas = nil
	}
	if switched && meta.IsStatusConditionTrue(r.Conditions, Published) {
		message := fmt.Sprintf("The StorageVersion API does not show %s yet.", next.EncodingVersion)
		meta.SetStatusCondition(&r.Conditions, False(Published, "Pending", message))
	}
	if len(s.Publishers(resource)) == 0 {
		message := "No live replica publishes to the StorageVersion API."
		meta.SetStatusCondition(&r.Conditions, False(Published, "Off", message))
	}
}
