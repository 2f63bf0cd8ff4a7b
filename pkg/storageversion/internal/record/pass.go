package record

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// NeedsMigration reports whether stored objects may contain a version or field that can no longer be written.
func (s Snapshot) NeedsMigration(resource schema.GroupResource) bool {
	return slices.ContainsFunc(s.Entries[resource].Leftovers(), func(name string) bool {
		// A newer resource's marker stands for the objects of that resource, which its own migration handles.
		return !isForeignMarker(name, resource)
	})
}

// ScanDue reports whether the record may be out of date: a scan was requested, or none has looked for one of the
// fields.
func (e Entry) ScanDue(knownFields []string) bool {
	return !e.Scan.Complete || e.ReencryptRevision != 0 || len(Without(knownFields, e.Scan.Fields)) > 0
}

// Blocked reports whether the last pass met an object that needs an operator.
func (e Entry) Blocked() bool { return e.Record.Migration != nil && e.Record.Migration.Blocked > 0 }

// AfterPass returns a resource's state once a pass has visited every object.
func (s Snapshot) AfterPass(resource schema.GroupResource, pass Cursor) State {
	state := s.Entries[resource].State
	if !pass.Undecodable {
		state.PersistedVersions = []string{state.EncodingVersion}
		state.PersistedFields = slices.DeleteFunc(slices.Clone(state.PersistedFields), func(name string) bool {
			return !slices.Contains(state.AllowedFields, name) && !slices.Contains(pass.FieldsInUse, name) &&
				!isForeignMarker(name, resource)
		})
	}
	// The pass may have found versions or fields that the state does not list. A running replica that does not know one
	// of them would have to exit, so only those that all replicas know are added. The blockers report the rest.
	versions := pass.VersionsInUse
	fields := pass.FieldsInUse
	for _, member := range s.Members[resource.Group] {
		if support, stores := member.Resources[resource.Resource]; stores || member.Resources == nil {
			versions = Intersection(versions, support.DecodableVersions)
			fields = Intersection(fields, support.KnownFields)
		}
	}
	state.PersistedVersions = Union(state.PersistedVersions, versions...)
	state.PersistedFields = Union(state.PersistedFields, fields...)
	return state
}

// OldestMinimum returns the lowest minimum compatibility version among the live replicas that store the resource.
func (s Snapshot) OldestMinimum(resource schema.GroupResource) Release {
	var oldest Release
	for i, replica := range s.Replicas(resource) {
		minimum, _ := ParseRelease(replica.MinCompatibility) // A damaged value parses as 0.0, which is the safe choice.
		if i == 0 || oldest.AtLeast(minimum) {
			oldest = minimum
		}
	}
	return oldest
}
