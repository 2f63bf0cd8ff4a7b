package fence

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

// keepOwners restores the managedFields entries that upstream's field manager deleted from an update because this
// replica does not serve their version. Another release does. It lets the entries of a dropped version go once that is
// finalized, and then returns the release that dropped it.
func (g *Gate) keepOwners(r record.WriteRules, before []metav1.ManagedFieldsEntry, updated metav1.Object,
) (drops record.Release) {
	for i, entry := range before {
		if slices.Contains(g.Support.ServedVersions, entry.APIVersion) ||
			!strings.HasPrefix(entry.APIVersion, g.Resource.Group+"/") {
			continue
		}
		entries := updated.GetManagedFields()
		if slices.ContainsFunc(entries, func(other metav1.ManagedFieldsEntry) bool { return sameOwner(entry, other) }) {
			continue
		}
		if removal, ok := g.History.Removed[entry.APIVersion][""]; ok && r.Finalized.AtLeast(removal.Release) {
			drops = record.Latest(drops, removal.Release)
			continue
		}
		// The entry keeps its place, so that an update that changes nothing is not stored.
		updated.SetManagedFields(slices.Insert(slices.Clone(entries), min(i, len(entries)), entry))
	}
	return drops
}

// sameOwner compares entries as the field manager does, for which an applier is the same in every version.
func sameOwner(a, b metav1.ManagedFieldsEntry) bool {
	return a.Manager == b.Manager && a.Operation == b.Operation && a.Subresource == b.Subresource &&
		(a.Operation == metav1.ManagedFieldsOperationApply || a.APIVersion == b.APIVersion)
}
