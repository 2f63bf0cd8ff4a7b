package fence

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/coordinator"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

const (
	// maxReportedPaths bounds the size of the member key.
	maxReportedPaths = 20
	// maxNotedPaths is larger, because the watch cache reads objects before the record says which paths to ignore.
	maxNotedPaths = 1000
)

// Views is the source of the storage record.
type Views interface {
	View() *coordinator.View
	Reload()
	Confirm(revision int64) error
	RecordDrop(context.Context, schema.GroupResource, record.Release) error
}

// StoreCodec is the codec of a resource's stores. It records the unknown fields and undecodable values that they read.
type StoreCodec struct {
	Gate  *Gate
	Views Views
	// Undecodable is signalled, without blocking, for each value that cannot be decrypted or decoded.
	Undecodable chan<- struct{}

	// An object enters these sets when it is decoded, before it can reach a cache or a client. An update of an
	// incomplete object needs the stored bytes. The unexplained ones are those with unexplained paths.
	incomplete, unexplained objectSet
	recent                  recentValues

	mu sync.Mutex
	// noted are the unexplained paths that have been read, by apiVersion.
	noted map[string][]string
}

// Decode implements runtime.Decoder.
func (c *StoreCodec) Decode(data []byte, _ *schema.GroupVersionKind, into runtime.Object,
) (runtime.Object, *schema.GroupVersionKind, error) {
	if string(data) == errProbe.Error() {
		return nil, nil, errProbe
	}
	stored, err := c.Gate.Codec.Decode(data, into)
	if err != nil {
		c.signalUndecodable()
		return nil, nil, err
	}
	if len(stored.Paths) > 0 {
		c.note(stored)
	}
	if c.incomplete.has(stored.Object) {
		c.recent.decoded(stored)
	}
	return stored.Object, new(schema.FromAPIVersionAndKind(stored.APIVersion, c.Gate.Codec.kind.Kind)), nil
}

var errProbe = errors.New("storageversion probe")

// IsStoreCodec reports whether decoder is a StoreCodec, or wraps one.
func IsStoreCodec(decoder runtime.Decoder) bool {
	_, err := runtime.Decode(decoder, []byte(errProbe.Error()))
	return errors.Is(err, errProbe)
}

func (c *StoreCodec) signalUndecodable() {
	select {
	case c.Undecodable <- struct{}{}:
	default:
	}
}

func (c *StoreCodec) note(stored Stored) {
	rules := c.Views.View().Entries[c.Gate.Resource].WriteRules
	paths := c.Gate.Unexplained(rules, stored.Unknown)
	removedBy := c.Gate.RemovedBy(stored.APIVersion, stored.Paths...)
	if len(paths) > 0 || !record.Earliest(rules.Finalized, rules.DroppedBy).AtLeast(removedBy) {
		c.incomplete.add(stored.Object)
	}
	if len(paths) == 0 {
		return
	}
	c.unexplained.add(stored.Object)
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.noted[stored.APIVersion]
	if all := record.Union(before, paths...); len(all) > len(before) && len(before) < maxNotedPaths {
		if c.noted == nil {
			c.noted = map[string][]string{}
		}
		c.noted[stored.APIVersion] = all
		c.Views.Reload()
	}
}

// UnknownFields returns the first paths that this replica has read, and that are unexplained under the rules.
func (c *StoreCodec) UnknownFields(rules record.WriteRules) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var paths []string
	for _, apiVersion := range slices.Sorted(maps.Keys(c.noted)) {
		paths = record.Union(paths, c.Gate.Unexplained(rules, Unknown{apiVersion, c.noted[apiVersion]})...)
	}
	return paths[:min(len(paths), maxReportedPaths)]
}

// Encode implements runtime.Encoder. An object that is being stored is a *prepared. Other objects come from dry runs
// and caches.
func (c *StoreCodec) Encode(object runtime.Object, w io.Writer) error {
	p, ok := object.(*prepared)
	if !ok {
		return c.Gate.Codec.versions[c.Gate.Codec.newest].stored.Encode(object, w)
	}
	data, err := p.encode()
	if err != nil {
		return err
	}
	_, err = w.Write(data)
	return err
}

// Identifier implements runtime.Encoder.
func (c *StoreCodec) Identifier() runtime.Identifier {
	return c.Gate.Codec.versions[c.Gate.Codec.newest].stored.Identifier()
}

// prepared carries an object through upstream's store, with the encoder that was chosen for it. The encoder and the
// guard come from one view. With a shared codec that is swapped, a write encoded with the old storage version could
// commit under the new epoch.
type prepared struct {
	runtime.Object
	metadata metav1.Object
	encode   func() ([]byte, error)
}

func (p *prepared) GetObjectMeta() metav1.Object { return p.metadata }

// Transformer wraps a store's transformer, which is the only place that has both a request's context and etcd's bytes.
func (c *StoreCodec) Transformer(delegate value.Transformer) value.Transformer {
	return capturing{Transformer: delegate, onError: c.signalUndecodable}
}

type captureKey struct{}

// withCapture returns a context under which each value that a store reads is copied to last.
func withCapture(ctx context.Context, last *[]byte) context.Context {
	return context.WithValue(ctx, captureKey{}, last)
}

type capturing struct {
	value.Transformer
	onError func()
}

func (t capturing) TransformFromStorage(ctx context.Context, data []byte, key value.Context) ([]byte, bool, error) {
	plain, stale, err := t.Transformer.TransformFromStorage(ctx, data, key)
	if err != nil && ctx.Err() == nil {
		t.onError()
	}
	if last, ok := ctx.Value(captureKey{}).(*[]byte); ok {
		*last = plain
	}
	return plain, stale, err
}
