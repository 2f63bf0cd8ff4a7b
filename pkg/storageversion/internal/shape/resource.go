// Package shape describes what each release of a server stores: its versions, and the JSON paths, types and enum
// values in each.
package shape

import (
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

// Resource is the history of one stored resource.
type Resource struct {
	// Since is the release that added the resource.
	Since record.Release
	// Versions are those that the binary can store, the least preferred first.
	Versions []Version
	// Configured is the version that the server's own codec writes.
	Configured string
	// Fields are the gated fields: those added to a version after its first release.
	Fields []Field
	// Removed holds the paths that releases have removed, by apiVersion and path.
	Removed map[string]map[string]Removal
}

// Removal is the end of a path.
type Removal struct {
	Release record.Release
	// Type is the type that the path had.
	Type Type
}

// Version is an API version in which a resource can be stored.
type Version struct {
	APIVersion string
	Since      record.Release
}

// Name returns the version without its group.
func (v Version) Name() string { return path.Base(v.APIVersion) }

// Field is a field, or an enum value, that earlier releases do not know.
type Field struct {
	// Name stands for the field in the record, in every version.
	Name  string
	Since record.Release
	// Paths holds its JSON path in each version that has it, by apiVersion. An enum value is like "spec.mode=Fast".
	Paths map[string]string
	// InUse is set, in place of Paths, for an addition that the Go types do not show.
	InUse func(runtime.Object) bool
}

// Covers reports whether path, in any version, is the field or lies under it.
func (f Field) Covers(path string) bool {
	for _, own := range f.Paths {
		if below(path, own) {
			return true
		}
	}
	return path == f.Name
}

// Version returns one of Versions.
func (r Resource) Version(apiVersion string) (Version, bool) {
	if i := slices.IndexFunc(r.Versions, func(v Version) bool { return v.APIVersion == apiVersion }); i >= 0 {
		return r.Versions[i], true
	}
	return Version{}, false
}

// LastRemoval returns the latest release that removed a path from one of Versions, among the removals that match. It
// returns 0.0 if there is none.
func (r Resource) LastRemoval(matches func(Removal) bool) record.Release {
	var last record.Release
	for _, v := range r.Versions {
		for _, removal := range r.Removed[v.APIVersion] {
			if matches(removal) {
				last = record.Latest(last, removal.Release)
			}
		}
	}
	return last
}

// RemovedThrough is LastRemoval among the releases up to release.
func (r Resource) RemovedThrough(release record.Release) record.Release {
	return r.LastRemoval(func(removal Removal) bool { return release.AtLeast(removal.Release) })
}

// Except returns the gated fields that are not among names.
func (r Resource) Except(names []string) []Field {
	named := sets.New(names...)
	return slices.DeleteFunc(slices.Clone(r.Fields), func(f Field) bool { return named.Has(f.Name) })
}

// Support returns what a replica of release can read and serve. If r is newer than that, it decodes nothing.
func (r Resource) Support(release record.Release) record.Support {
	var s record.Support
	for _, v := range r.Versions {
		if release.AtLeast(v.Since) {
			s.DecodableVersions = append(s.DecodableVersions, v.APIVersion)
		}
	}
	s.ServedVersions = slices.Clone(s.DecodableVersions)
	for _, f := range r.Fields {
		if release.AtLeast(f.Since) {
			s.KnownFields = append(s.KnownFields, f.Name)
		}
	}
	return s
}

// PreferredVersion returns the storage version that a replica asks for.
func (r Resource) PreferredVersion(c record.Compatibility) string {
	var preferred Version
	for _, v := range r.Versions {
		// If the minimum has none of the versions, the oldest is the most compatible.
		better := preferred.APIVersion == "" || c.Minimum.AtLeast(v.Since) || preferred.Since.AtLeast(v.Since)
		if better && c.Release.AtLeast(v.Since) {
			preferred = v
		}
	}
	// In the release that adopts the library, replicas without it still write the configured version. If a later
	// release has moved its codec to a newer version, the earlier ones cannot read that.
	if v, ok := r.Version(r.Configured); ok && v.Since == preferred.Since && !c.Minimum.AtLeast(preferred.Since) {
		return r.Configured
	}
	return preferred.APIVersion
}

// AllowedFields returns the gated fields that a minimum compatibility version permits.
func (r Resource) AllowedFields(minimum record.Release) []string {
	var allowed []string
	for _, f := range r.Fields {
		// A removed field stays allowed for the replicas that still have it, until the minimum has removed it too.
		if minimum.AtLeast(f.Since) && !r.fieldRetired(f, minimum) {
			allowed = append(allowed, f.Name)
		}
	}
	slices.Sort(allowed) // The state must not depend on the order in which a release lists them.
	return allowed
}

// fieldRetired reports whether release has the field in none of its versions.
func (r Resource) fieldRetired(f Field, release record.Release) bool {
	for apiVersion, path := range f.Paths {
		// An enum value ends with its field.
		removal, removed := r.Removed[apiVersion][structField(path)]
		if !removed || !release.AtLeast(removal.Release) {
			return false
		}
	}
	return len(f.Paths) > 0
}

// Needs returns the first release of the resource, and of each version and field that etcd may hold in state s.
func (r Resource) Needs(s record.State) []record.Release {
	releases := []record.Release{r.Since}
	for _, v := range r.Versions {
		if slices.Contains(s.PersistedVersions, v.APIVersion) {
			releases = append(releases, v.Since)
		}
	}
	for _, f := range r.Fields {
		if slices.Contains(s.PersistedFields, f.Name) {
			releases = append(releases, f.Since)
		}
	}
	return releases
}
