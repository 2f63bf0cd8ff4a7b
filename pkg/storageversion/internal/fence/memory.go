package fence

import (
	"hash/maphash"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/storage"
)

// A decoded object has lost its unknown paths. The types here remember enough about them that only the objects which
// had any cost extra calls to etcd.

const (
	objectSetBits = 1 << 18
	// maxRecentBytes bounds the memory of one resource's recentValues.
	maxRecentBytes = 32 << 20
)

var objectSetSeed = maphash.MakeSeed()

// objectSet is a set of objects of a fixed size. It may also claim to have an object that was never added.
type objectSet struct {
	used  atomic.Bool
	words [objectSetBits / 64]atomic.Uint64
}

func (s *objectSet) add(object runtime.Object) {
	word, bit := s.locate(object)
	word.Or(bit)
	s.used.Store(true)
}

func (s *objectSet) has(object runtime.Object) bool {
	if !s.used.Load() {
		return false
	}
	word, bit := s.locate(object)
	return word.Load()&bit != 0
}

func (s *objectSet) locate(object runtime.Object) (word *atomic.Uint64, bit uint64) {
	index := maphash.Comparable(objectSetSeed, nameOf(object)) % objectSetBits
	return &s.words[index/64], 1 << (index % 64)
}

func nameOf(object runtime.Object) types.NamespacedName {
	metadata, err := meta.Accessor(object)
	if err != nil {
		return types.NamespacedName{}
	}
	return types.NamespacedName{Namespace: metadata.GetNamespace(), Name: metadata.GetName()}
}

// recentValues holds the latest stored value of incomplete objects, so that an update can start from the watch cache
// without reading etcd.
//
// A codec does not learn the revision of what it decodes. But upstream's store next passes the decoded object to its
// versioner, with that revision.
type recentValues struct {
	mu     sync.Mutex
	values map[types.NamespacedName]recentValue
	bytes  int
}

type recentValue struct {
	// pending has been decoded, and its revision is not known yet.
	pending Stored
	// latest is the value at revision, without its Object.
	latest   Stored
	revision uint64
}

func (v recentValue) size() int { return len(v.pending.Data) + len(v.latest.Data) }

func (r *recentValues) change(object runtime.Object, change func(*recentValue)) {
	name := nameOf(object)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.values == nil || r.bytes > maxRecentBytes {
		r.values = map[types.NamespacedName]recentValue{}
		r.bytes = 0
	}
	value := r.values[name]
	r.bytes -= value.size()
	change(&value)
	r.bytes += value.size()
	if value.size() > 0 {
		r.values[name] = value
	} else {
		delete(r.values, name)
	}
}

func (r *recentValues) decoded(stored Stored) {
	r.change(stored.Object, func(v *recentValue) { v.pending = stored })
}

// versioned notes the revision of a decoded object. The first value for a revision stands, because a watch may go on
// to decode the value before it under the same revision.
func (r *recentValues) versioned(object runtime.Object, revision uint64) {
	r.change(object, func(v *recentValue) {
		if v.pending.Object != object {
			return
		}
		if revision > v.revision {
			v.latest, v.revision = v.pending, revision
			v.latest.Object = nil
		}
		v.pending = Stored{}
	})
}

// at returns the value from which object was decoded at a revision, if it is known.
func (r *recentValues) at(object runtime.Object, revision uint64) (Stored, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	value, ok := r.values[nameOf(object)]
	value.latest.Object = object
	return value.latest, ok && revision != 0 && value.revision == revision
}

// Versioner returns the versioner for an etcd store that decodes with c. Nothing else may use it.
func (c *StoreCodec) Versioner() storage.Versioner { return notingVersioner{codec: c} }

type notingVersioner struct {
	storage.APIObjectVersioner
	codec *StoreCodec
}

func (v notingVersioner) UpdateObject(object runtime.Object, revision uint64) error {
	if v.codec.incomplete.has(object) {
		v.codec.recent.versioned(object, revision)
	}
	return v.APIObjectVersioner.UpdateObject(object, revision)
}

// Versioner implements storage.Interface. Its callers' objects do not come from etcd, so it is not the etcd store's.
func (s *Store) Versioner() storage.Versioner { return storage.APIObjectVersioner{} }
