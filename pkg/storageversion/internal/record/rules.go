package record

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// FatalError is a permanent error: this replica must not use this etcd.
type FatalError struct{ Message string }

func (e FatalError) Error() string { return e.Message }

// Leftovers returns the versions and fields that etcd may contain, but that can no longer be written.
func (s State) Leftovers() []string {
	versions := Without(s.PersistedVersions, []string{s.EncodingVersion})
	return slices.Concat(versions, Without(s.PersistedFields, s.AllowedFields))
}

// Unreadable returns the versions and fields that etcd may hold in this state, and that the replica does not know.
func (s Support) Unreadable(state State) []string {
	versions := Without(state.PersistedVersions, s.DecodableVersions)
	return slices.Concat(versions, Without(state.PersistedFields, s.KnownFields))
}

// CheckReadable returns a FatalError if etcd may hold what this replica cannot read.
func (c Compatibility) CheckReadable(resource schema.GroupResource, support Support, e Entry) error {
	unknown := support.Unreadable(e.State)
	if len(unknown) == 0 {
		return nil
	}
	which := "the newer release"
	target := c.Release
	if oldest, err := ParseRelease(e.Record.OldestRelease); err != nil {
		which = "the release that wrote it"
		// This release is new enough, so it must have removed a version that is still stored.
	} else if c.Release.AtLeast(oldest) {
		which = "the previous release"
		target = c.Minimum
	}
	return FatalError{fmt.Sprintf("release %s cannot read %s: etcd may hold %s. Nothing was changed. "+
		"Run %s on every replica with %s, wait until the storage record is Migrated and no longer lists that, "+
		"then start this release again", c.Release, resource, strings.Join(unknown, " and "), which, c.Flag(target))}
}

// CheckPublished returns the reason why the replica must hold its writes, or nil. Only PublishRequired holds them.
func (s Snapshot) CheckPublished(resource schema.GroupResource, replica, publishing string) error {
	if publishing != PublishRequired || slices.Contains(s.Entries[resource].Record.ShownReplicas, replica) {
		return nil
	}
	var detail string
	c := meta.FindStatusCondition(s.Entries[resource].Record.Conditions, Published)
	if c != nil && c.Status != metav1.ConditionTrue {
		detail = ": " + c.Message
	}
	return fmt.Errorf("--storage-version-publishing is required, and the kube-apiserver does not show %s "+
		"for this replica%s", s.Entries[resource].EncodingVersion, detail)
}
