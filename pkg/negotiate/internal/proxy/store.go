package proxy

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/discovery"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/state"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/tracker"
)

// minWatchDuration is the minimum lifetime of a watch. As in client-go, it is then reopened, and so authorized again.
const minWatchDuration = 5 * time.Minute

// Store holds the objects in the scope of one reader's API for admission, with no informer in between.
type Store struct {
	Reader  *tracker.Reader
	Objects cache.Indexer
	Decode  func(data []byte) (runtime.Object, error)
	// Listed is called when a list from kube-apiserver is in Objects. It must pass the event to Reader.
	Listed func(state.Listed)
	// Changed, if set, is called after each change, with nil for a missing object.
	Changed func(old, current runtime.Object)
	// BeginList, if set, may delay a list. It returns which objects of that list and of its watch are kept.
	BeginList func(context.Context) Filter

	filter Filter
	// byDigest has the objects that have not changed since the last list, so that the next need not decode them again.
	byDigest map[digest]runtime.Object
}

// digest identifies an item as kube-apiserver listed it. A resourceVersion would not, because a kube-apiserver that was
// restored from a backup reuses them.
type digest struct {
	version string
	sum     [sha256.Size]byte
}

// Follow keeps the store up to date until ctx ends.
func (s *Store) Follow(ctx context.Context, prober *discovery.Prober) {
	api := s.Reader.API()
	src := &source{
		reader:     s.Reader,
		prober:     prober,
		final:      func(error) bool { return false },
		timeout:    2*minWatchDuration + time.Minute,
		decodeItem: s.decodeItem,
	}
	if s.BeginList != nil {
		src.beginList = func(ctx context.Context) { s.filter = s.BeginList(ctx) }
	}
	src.get = func(ctx context.Context, version string, query url.Values) (*http.Response, error) {
		return sendToAny(prober.Send, prober.NewRequest(ctx, api, version, query), api, prober)
	}
	for ctx.Err() == nil {
		runCtx, cancel := context.WithTimeout(ctx, wait.Jitter(minWatchDuration, 1))
		if f, err := src.open(runCtx); err == nil {
			src.run(runCtx, f, s)
		}
		if runCtx.Err() == nil {
			discovery.Pause(ctx, backoff.Cap, nil) // An event could not be decoded.
		}
		cancel()
	}
}

func (s *Store) decodeItem(api apis.API, version string, raw []byte) (Object, error) {
	if !s.filter.keeps(raw) {
		return Object{}, errFiltered
	}
	id := digest{version: version, sum: sha256.Sum256(raw)}
	if known := s.byDigest[id]; known != nil {
		name, err := cache.ObjectToName(known)
		return Object{Name: name, digest: id, decoded: known}, err
	}
	object, err := decodeObject(api, version, raw)
	if err != nil {
		return Object{}, err
	}
	decoded, err := s.decode(object)
	return Object{Name: object.Name, digest: id, decoded: decoded}, err
}

// decode returns the stored object if the new one is equal to it, so that its users can compare pointers.
func (s *Store) decode(object Object) (runtime.Object, error) {
	current, err := s.Decode(object.JSON)
	if err != nil {
		return nil, fmt.Errorf("%w: decoding %s: %w", errMalformed, object.Name, err)
	}
	if old := s.Get(object.Name.String()); reflect.DeepEqual(old, current) {
		return old, nil
	}
	return current, nil
}

func (s *Store) replace(f *feed) error {
	if f.list != nil {
		s.byDigest = make(map[digest]runtime.Object, len(f.list.items))
		byKey := make(map[string]runtime.Object, len(f.list.items))
		for _, item := range f.list.items {
			s.byDigest[item.digest] = item.decoded
			byKey[item.Name.String()] = item.decoded
			s.set(item.Name.String(), item.decoded)
		}
		// Deletions go last, so that an object that was replaced under another name is never missing.
		for _, key := range s.Objects.ListKeys() {
			s.set(key, byKey[key])
		}
		f.list = nil // Free the list, because the feed lives as long as its watch.
	}
	if f.listed != nil {
		s.Listed(*f.listed)
	}
	return nil
}

func (s *Store) apply(kind watch.EventType, object Object) (err error) {
	var current runtime.Object
	if kind != watch.Bookmark && kind != watch.Deleted && s.filter.keeps(object.JSON) {
		if current, err = s.decode(object); err != nil {
			s.Reader.Send(state.Interrupted{Reason: err.Error()})
			return err
		}
	}
	if old := s.set(object.Name.String(), current); old != nil && old != current {
		maps.DeleteFunc(s.byDigest, func(_ digest, listed runtime.Object) bool { return listed == old })
	}
	return nil
}

// Get returns the object with a key, or nil.
func (s *Store) Get(key string) runtime.Object {
	stored, _, _ := s.Objects.GetByKey(key)
	object, _ := stored.(runtime.Object)
	return object
}

// set stores an object, or deletes the key if it is nil. An indexer fails only for an object without metadata.
func (s *Store) set(key string, current runtime.Object) (old runtime.Object) {
	switch old = s.Get(key); current {
	case old:
		return old
	case nil:
		utilruntime.Must(s.Objects.Delete(old))
	default:
		utilruntime.Must(s.Objects.Update(current))
	}
	if s.Changed != nil {
		s.Changed(old, current)
	}
	return old
}

// errFiltered makes a list leave out an item.
var errFiltered = errors.New("the item is not selected")

// Filter has label selectors by namespace and name, where an empty string stands for any. Nil keeps every object.
type Filter map[cache.ObjectName][]labels.Selector

// NewFilter returns a Filter that keeps the objects that are in any of the scopes.
func NewFilter(scopes ...tracker.Scope) Filter {
	filter := Filter{}
	for _, scope := range scopes {
		if selector, err := labels.Parse(scope.Selector); err == nil {
			key := cache.NewObjectName(scope.Namespace, scope.Name)
			filter[key] = append(filter[key], selector)
		}
	}
	return filter
}

// keeps is true for a malformed object, so that decoding reports it.
func (f Filter) keeps(data []byte) bool {
	var object struct {
		Metadata struct {
			Namespace string     `json:"namespace"`
			Name      string     `json:"name"`
			Labels    labels.Set `json:"labels"`
		} `json:"metadata"`
	}
	if f == nil || json.Unmarshal(data, &object) != nil || object.Metadata.Name == "" {
		return true
	}
	name := cache.NewObjectName(object.Metadata.Namespace, object.Metadata.Name)
	for _, key := range []cache.ObjectName{name, {Namespace: name.Namespace}, {Name: name.Name}, {}} {
		for _, selector := range f[key] {
			if selector.Matches(object.Metadata.Labels) {
				return true
			}
		}
	}
	return false
}
