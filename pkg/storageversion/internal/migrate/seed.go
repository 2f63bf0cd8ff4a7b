package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"golang.org/x/sync/errgroup"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/coordinator"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/fence"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/shape"
)

const (
	// maxIgnoredFields bounds the size of the adoption key. Further paths are kept, like any that appear later.
	maxIgnoredFields = 1000
	seedPageBytes    = 8 << 20
)

// seeder collects what the first scan finds.
type seeder struct {
	*Migration
	support record.Support
	gated   []shape.Field

	mu   sync.Mutex
	seed coordinator.Seed
	// newest is the revision of the object that was written last.
	newest int64
}

// Seed scans what etcd held before the resource had a record. The server waits for it, so it decodes pages while it
// reads the next.
func (m *Migration) Seed(ctx context.Context, support record.Support) (coordinator.Seed, error) {
	s := &seeder{
		Migration: m,
		support:   support,
		gated:     m.Gate.History.Except(support.AllowedFields),
		seed: coordinator.Seed{
			State:         record.State{EncodingVersion: support.PreferredVersion},
			IgnoredFields: map[string][]string{},
		},
	}
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(min(runtime.GOMAXPROCS(0), maxPlanners))
	var readErr error
	for scanner := m.Resource.Objects.ScanQuickly(); scanner.Next() != "" && readErr == nil; {
		var kvs []*mvccpb.KeyValue
		kvs, readErr = scanner.Page(ctx, pageObjects, seedPageBytes)
		workers.Go(func() error {
			for _, kv := range kvs {
				if err := s.add(ctx, kv); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := cmp.Or(workers.Wait(), readErr)
	state := &s.seed.State
	state.PersistedVersions = record.Union(state.PersistedVersions, state.EncodingVersion)
	state.AllowedFields = slices.Clone(support.AllowedFields)
	state.PersistedFields = record.Union(state.PersistedFields, state.AllowedFields...)
	return s.seed, err
}

func (s *seeder) add(ctx context.Context, kv *mvccpb.KeyValue) error {
	stored, fields, err := s.inspect(ctx, kv)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seed.HasObjects = true
	state := &s.seed.State
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, fence.ErrUnknownVersion):
		var found record.Entry
		found.PersistedVersions = []string{stored.APIVersion}
		return s.Gate.Compatibility.CheckReadable(s.Resource.ID, s.support, found)
	case err != nil:
		// The object could contain any version or field, for example if its key is missing from the encryption
		// configuration.
		state.PersistedVersions = record.Union(state.PersistedVersions, s.support.DecodableVersions...)
		state.PersistedFields = record.Union(state.PersistedFields, s.support.KnownFields...)
		return nil
	}
	state.PersistedVersions = record.Union(state.PersistedVersions, stored.APIVersion)
	state.PersistedFields = record.Union(state.PersistedFields, fields...)
	if ignored := s.seed.IgnoredFields[stored.APIVersion]; len(stored.Paths) > 0 && len(ignored) < maxIgnoredFields {
		unexplained := s.Gate.Unexplained(record.WriteRules{}, stored.Unknown)
		s.seed.IgnoredFields[stored.APIVersion] = record.Union(ignored, unexplained...)
	}
	if kv.ModRevision > s.newest { // Replicas without the library may still be writing this version.
		s.newest = kv.ModRevision
		state.EncodingVersion = stored.APIVersion
	}
	return nil
}

// inspect decodes an object, and returns the gated fields that it holds.
func (s *seeder) inspect(ctx context.Context, kv *mvccpb.KeyValue) (stored fence.Stored, fields []string, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("its conversion panics: %v", cause)
		}
	}()
	data, _, err := s.Transformer.TransformFromStorage(ctx, kv.Value, value.DefaultContext(kv.Key))
	if err != nil {
		return stored, nil, err
	}
	codec := s.Gate.Codec
	if stored, err = codec.Decode(data, nil); err != nil || !codec.MayHold(stored, s.gated) {
		return stored, nil, err
	}
	encoded, err := codec.Encode(stored.Object, stored.APIVersion, s.gated)
	// A path that is held but not used must be listed too, so that a migration removes it. An emulated release that
	// does not know it leaves that to a later scan.
	removable := codec.Removable(stored, encoded, s.gated)
	return stored, record.Union(encoded.Used, record.Intersection(removable, s.support.KnownFields)...), err
}
