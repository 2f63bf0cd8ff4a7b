package storeidentity

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// maxAcceptedNamespaces keeps an acceptance below a ConfigMap's limit of 1 MiB.
const maxAcceptedNamespaces = 50_000

// An acceptance is a set of orphans that no longer stop a start. Its size depends only on the number of namespaces.
//
// It covers an orphan in the namespace that it was in when it was accepted, and not in a later one of that name, which
// may be another tenant's. If the namespace was missing then, it covers the orphan in any namespace of that name.
type acceptance struct {
	// newest is the latest creationTimestamp of the orphans. Objects that are created later are not covered.
	newest time.Time
	// namespaces holds results of hashNamespace.
	namespaces sets.Set[string]
}

func newAcceptance(orphans []orphan) acceptance {
	a := acceptance{namespaces: sets.New[string]()}
	for _, o := range orphans {
		if o.created.After(a.newest) {
			a.newest = o.created
		}
		if a.namespaces.Len() < maxAcceptedNamespaces {
			a.namespaces.Insert(hashNamespace(o.namespace, o.namespaceUID))
		}
	}
	return a
}

func (a acceptance) covers(o orphan) bool {
	return !o.created.After(a.newest) &&
		a.namespaces.HasAny(hashNamespace(o.namespace, o.namespaceUID), hashNamespace(o.namespace, ""))
}

func hashNamespace(name string, uid types.UID) string {
	sum := sha256.Sum256([]byte(name + "/" + string(uid)))
	return hex.EncodeToString(sum[:8])
}

// format returns the time and the hashes, separated by spaces.
func (a acceptance) format() string {
	if a.namespaces.Len() == 0 {
		return ""
	}
	return a.newest.UTC().Format(time.RFC3339) + " " + strings.Join(sets.List(a.namespaces), " ")
}

// parseAcceptance returns an acceptance that covers nothing if value is empty or malformed.
func parseAcceptance(value string) acceptance {
	timestamp, hashes, _ := strings.Cut(value, " ")
	newest, err := time.Parse(time.RFC3339, timestamp)
	if err != nil {
		return acceptance{}
	}
	return acceptance{newest: newest, namespaces: sets.New(strings.Fields(hashes)...)}
}
