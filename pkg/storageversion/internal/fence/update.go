package fence

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

func prepare(object runtime.Object, encode func() ([]byte, error)) (runtime.Object, error) {
	metadata, err := meta.Accessor(object)
	if err != nil {
		return nil, err
	}
	return &prepared{Object: object, metadata: metadata, encode: encode}, nil
}

// updateAttempt is one GuaranteedUpdate of upstream's store, under one view.
type updateAttempt struct {
	store  *Store
	rules  record.WriteRules
	key    string
	update storage.UpdateFunc
	// lastRead is the value that the store has last read from etcd. It is nil while it works from the suggestion.
	lastRead []byte
	// suggested is the stored form of the suggestion, if that may have unknown paths.
	suggested Original
}

// suggest returns the watch cache's copy of an object for upstream's store to start from, or nil to make it read etcd.
// The store skips an update that has the same bytes, so both must be encoded in the same way.
func (a *updateAttempt) suggest(cached runtime.Object) (runtime.Object, error) {
	s := a.store
	if cached == nil {
		return nil, nil
	}
	if !s.codec.incomplete.has(cached) {
		return prepare(cached, func() ([]byte, error) {
			encoded, err := s.gate.Codec.Encode(cached, a.rules.EncodingVersion, s.gate.Gated(a.rules))
			return encoded.Data, err
		})
	}
	revision, err := s.Versioner().ObjectResourceVersion(cached)
	stored, known := s.codec.recent.at(cached, revision)
	if err != nil || !known {
		return nil, err
	}
	if a.suggested, err = s.gate.OriginalOf(a.rules, stored); err != nil {
		return nil, err
	}
	return prepare(cached, func() ([]byte, error) { return stored.Data, nil })
}

// try runs the registry's update and the gate. If it fails on a stale suggestion, the store reads etcd and calls again.
func (a *updateAttempt) try(ctx context.Context, current runtime.Object, response storage.ResponseMeta,
) (runtime.Object, *uint64, error) {
	s := a.store
	suggestion, isSuggestion := current.(*prepared)
	if isSuggestion {
		current = suggestion.Object
	}
	if err := s.confirm(current); err != nil {
		return nil, nil, err
	}
	metadata, err := meta.Accessor(current)
	if err != nil {
		return nil, nil, err
	}
	owners := metadata.GetManagedFields()
	exists := response.ResourceVersion != 0
	incomplete := exists && s.codec.incomplete.has(current)

	object, ttl, err := a.update(current, response)
	if err != nil {
		return nil, nil, err
	}
	if err := s.Versioner().PrepareObjectForStorage(object); err != nil {
		return nil, nil, err
	}
	if metadata, err = meta.Accessor(object); err != nil {
		return nil, nil, err
	}
	drops := s.gate.keepOwners(a.rules, owners, metadata)

	w := Write{Object: object}
	if exists {
		w.Previous = sync.OnceValues(func() (Stored, error) { return a.previous(ctx) })
	}
	data, err := s.gate.Encode(ctx, a.rules, w)
	if err != nil {
		return nil, nil, err
	}
	if incomplete {
		original, err := a.original(w, isSuggestion)
		if err != nil {
			return nil, nil, err
		}
		var droppedFields record.Release
		if data, droppedFields, err = s.gate.keepUnknown(ctx, a.rules, object, original, data); err != nil {
			return nil, nil, err
		}
		drops = record.Latest(drops, droppedFields)
	}
	// The record must stop calling the earlier releases safe before they lose a value.
	if !a.rules.DroppedBy.AtLeast(drops) {
		if err := s.codec.Views.RecordDrop(ctx, s.gate.Resource, drops); err != nil {
			return nil, nil, err
		}
	}
	object, err = prepare(object, func() ([]byte, error) { return data, nil })
	return object, ttl, err
}

// original returns the stored value that w replaces.
func (a *updateAttempt) original(w Write, isSuggestion bool) (Original, error) {
	if isSuggestion && a.suggested.Data != nil {
		return a.suggested, nil
	}
	previous, err := w.Previous()
	if err != nil {
		return Original{}, err
	}
	return a.store.gate.OriginalOf(a.rules, previous)
}

// previous returns the object as etcd holds it. If that is newer than the suggestion, the commit fails and is retried.
func (a *updateAttempt) previous(ctx context.Context) (Stored, error) {
	if a.lastRead == nil {
		if err := a.store.etcd.Get(ctx, a.key, storage.GetOptions{}, a.store.newObject()); err != nil {
			return Stored{}, err
		}
	}
	return a.store.gate.Codec.Decode(a.lastRead, nil)
}
