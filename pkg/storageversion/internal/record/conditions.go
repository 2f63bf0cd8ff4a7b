package record

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The types of a Record's conditions.
const (
	Agreed      = "Agreed"
	Migrated    = "Migrated"
	Published   = "Published"
	FieldsKnown = "FieldsKnown"
)

// True returns a condition that holds.
func True(conditionType, reason, message string) metav1.Condition {
	return metav1.Condition{Type: conditionType, Status: metav1.ConditionTrue, Reason: reason, Message: message}
}

// False returns a condition that does not hold.
func False(conditionType, reason, message string) metav1.Condition {
	return metav1.Condition{Type: conditionType, Status: metav1.ConditionFalse, Reason: reason, Message: message}
}

// MigratedCondition derives the Migrated condition from the rest of the record. reencrypting is true while a requested
// scan is pending.
func (r *StoredRecord) MigratedCondition(reencrypting bool) metav1.Condition {
	leftovers := r.State.Leftovers()
	blocked := r.Migration != nil && len(r.Migration.Blockers) > 0
	switch {
	case len(leftovers) == 0 && !blocked && !reencrypting:
		return True(Migrated, "Complete", fmt.Sprintf("Every object is stored as %s.", r.State.EncodingVersion))
	case r.Cursor.Waiting != Waiting{}:
		return False(Migrated, r.Cursor.Waiting.Reason, r.Cursor.Waiting.Message)
	case len(leftovers) == 0 && !blocked:
		return False(Migrated, "Migrating", "A scan was requested, and objects may still have an old encryption key.")
	case !blocked:
		return False(Migrated, "Migrating", fmt.Sprintf("etcd may still hold %s.", strings.Join(leftovers, " and ")))
	}
	count := r.Migration.Blocked
	first := r.Migration.Blockers[0]
	switch {
	case r.Cursor.Undecryptable:
		return False(Migrated, "UndecodableObjects", fmt.Sprintf(
			"%d objects cannot be decrypted or decoded, such as %q: %s. Restore the key with which they were written "+
				"to the encryption configuration.", count, first.Object, first.Reason))
	case r.Cursor.Unconvertible:
		return False(Migrated, "UnconvertibleObjects", fmt.Sprintf(
			"%d objects block the migration, such as %q: %s. Update or delete them.", count, first.Object, first.Reason))
	case r.Cursor.Undecodable:
		return False(Migrated, "UndecodableObjects", fmt.Sprintf(
			"%d objects cannot be decoded or rewritten, such as %q: %s. Repair or delete them.",
			count, first.Object, first.Reason))
	default:
		return False(Migrated, "FieldsInUse", fmt.Sprintf(
			"%d objects still use %s, such as %q. Remove the field from them, or delete them.",
			count, strings.Join(r.Cursor.FieldsInUse, " or "), first.Object))
	}
}

// reportReplicas sets or removes the conditions that repeat what the live replicas report about themselves.
func (r *StoredRecord) reportReplicas(resource string, replicas []Replica) {
	var unknown []string
	for _, replica := range replicas {
		unknown = Union(unknown, replica.Resources[resource].UnknownFields...)
	}
	if len(unknown) == 0 {
		meta.RemoveStatusCondition(&r.Conditions, FieldsKnown)
	} else {
		meta.SetStatusCondition(&r.Conditions, False(FieldsKnown, "UnknownFields", fmt.Sprintf(
			"A live replica has read objects with %s, which its release does not know. Its updates keep those fields "+
				"or are refused, but a client that reads from it does not see them.", strings.Join(unknown, ", "))))
	}
	// An earlier library reported here the set-ups that are now refused at start.
	meta.RemoveStatusCondition(&r.Conditions, "Supported")
}
