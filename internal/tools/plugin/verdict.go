package plugin

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1beta1"
)

// A group is an API group that uses pkg/storageversion.
type group struct {
	storageStatus
	name string
	// oldestSafe is the oldest release of the group's server that is a safe rollback. It is nil if that is unknown.
	oldestSafe *version.Version
}

func newGroup(a answer) group {
	return group{storageStatus: a.storageStatus, name: a.group, oldestSafe: parseRelease(a.OldestRelease)}
}

// parseRelease returns nil for what is not a release. It drops a patch number.
func parseRelease(text string) *version.Version {
	release, _ := version.ParseMajorMinor(text)
	return release
}

func (g group) oldestSafeRelease() string {
	if g.oldestSafe == nil {
		return ""
	}
	return g.oldestSafe.String()
}

// An unmetCondition says why a group is not yet in the wanted state.
type unmetCondition struct {
	reason string
	// final is true if waiting does not help.
	final bool
}

// A goal returns nil if a group meets it.
type goal func(group) *unmetCondition

func waiting(format string, args ...any) *unmetCondition {
	return &unmetCondition{reason: fmt.Sprintf(format, args...)}
}

// settled is met if the replicas agree, no migration is pending, and each replica can read the host APIs that it needs.
func settled(g group) *unmetCondition {
	if i := slices.IndexFunc(g.Records, storedRecord.blocked); i >= 0 {
		return &unmetCondition{reason: g.Records[i].progress(), final: true}
	}
	for _, record := range g.Records {
		if !record.migrated() {
			return waiting("%s", record.progress())
		}
	}
	switch {
	case slices.ContainsFunc(g.Replicas, storedReplica.lacksHostAPI):
		return waiting("waiting for a host API that is Forbidden, Unknown or stale")
	case slices.ContainsFunc(g.Records, g.disagreesOn):
		return waiting("waiting for %d replicas to agree", len(g.Replicas))
	case len(g.Records) == 0 || g.oldestSafe == nil:
		return waiting("waiting for the storage records of %s to be known", g.name)
	}
	return nil
}

// disagreesOn also reads the replicas, because the condition does not cover fields, and lags for a moment when a
// replica starts or stops.
func (g group) disagreesOn(record storedRecord) bool {
	for _, replica := range g.Replicas {
		resource, stores := replica.Resources[record.Name]
		sameFields := sets.New(resource.AllowedFields...).Equal(sets.New(record.State.AllowedFields...))
		if stores && (resource.PreferredVersion != record.State.EncodingVersion || !sameFields) {
			return true
		}
	}
	return !meta.IsStatusConditionTrue(record.Conditions, "Agreed")
}

// safeRollback returns the goal that a release is a safe rollback.
func safeRollback(target *version.Version) goal {
	return func(g group) *unmetCondition {
		reached := func(r storedReplica) bool {
			release := parseRelease(r.Release)
			return release != nil && release.AtLeast(target)
		}
		if len(g.Replicas) > 0 && !slices.ContainsFunc(g.Replicas, reached) {
			return &unmetCondition{reason: "it is later than the release of every replica", final: true}
		}
		for _, record := range g.Records {
			if by := parseRelease(record.FieldsDroppedBy); by != nil && target.LessThan(by) {
				reason := fmt.Sprintf("%s have lost the values of fields that release %s removed", record.Name, by)
				return &unmetCondition{reason: reason, final: true}
			}
			c := meta.FindStatusCondition(record.Conditions, "Migrated")
			if c != nil && c.Reason == "UndecodableObjects" {
				return waiting("%s: %s", record.Name, c.Message)
			}
		}
		if g.oldestSafe == nil || len(g.Replicas) == 0 {
			return waiting("the server does not know what etcd holds")
		}
		if target.AtLeast(g.oldestSafe) {
			return nil
		}
		return waiting("%v", g.whyTooOld(target))
	}
}

func (g group) whyTooOld(target *version.Version) error {
	for _, replica := range g.Replicas {
		if minimum := parseRelease(replica.MinCompatibility); minimum != nil && target.LessThan(minimum) {
			return fmt.Errorf("the minimum is %s: run every replica with --min-compatibility-version=%s=%s",
				minimum, cmp.Or(g.Component, "COMPONENT"), target)
		}
	}
	for _, record := range g.Records {
		if record.blocked() {
			return fmt.Errorf("%s: %s", record.Name, meta.FindStatusCondition(record.Conditions, "Migrated").Message)
		}
		if !record.migrated() {
			return errors.New(record.progress())
		}
	}
	return fmt.Errorf("a group of the server holds data that needs release %s", g.oldestSafe)
}

func (r storedRecord) migrated() bool { return meta.IsStatusConditionTrue(r.Conditions, "Migrated") }

func (r storedRecord) blocked() bool {
	return r.Migration != nil && r.Migration.Blocked > 0 && meta.IsStatusConditionFalse(r.Conditions, "Migrated")
}

func (r storedReplica) lacksHostAPI() bool {
	return slices.ContainsFunc(r.hostAPIs(), func(api v1beta1.HostAPI) bool {
		return api.State == "Forbidden" || api.State == "Unknown" || api.StaleSince != nil
	})
}
