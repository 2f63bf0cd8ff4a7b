package admission

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// informer shows an indexer to upstream's plugins as a SharedIndexInformer, and is never run. It calls its handlers
// synchronously, so the plugins have seen a change when notify returns. It always reports that it has synced, because
// the gates wait instead.
type informer struct {
	cache.SharedIndexInformer
	indexer cache.Indexer

	mu       sync.Mutex
	handlers []cache.ResourceEventHandler
}

// addInformer makes a factory return an informer for the type of example.
func addInformer(factory informers.SharedInformerFactory, example runtime.Object, indexer cache.Indexer) *informer {
	i := &informer{SharedIndexInformer: cache.NewSharedIndexInformer(nil, example, 0, nil), indexer: indexer}
	factory.InformerFor(example, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer { return i })
	return i
}

func (i *informer) GetIndexer() cache.Indexer { return i.indexer }

func (*informer) HasSynced() bool { return true }

func (*informer) HasSyncedChecker() cache.DoneChecker { return registration{} }

func (i *informer) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.handlers = append(i.handlers, handler)
	return registration{}, nil
}

// RemoveEventHandler is called only when the server stops.
func (*informer) RemoveEventHandler(cache.ResourceEventHandlerRegistration) error { return nil }

func (i *informer) notify(old, current runtime.Object) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, handler := range i.handlers {
		switch {
		case old == nil:
			handler.OnAdd(current, false)
		case current == nil:
			handler.OnDelete(old)
		default:
			handler.OnUpdate(old, current)
		}
	}
}

// registration is a handler's registration, which is synced from the start.
type registration struct{}

func (registration) HasSynced() bool { return true }

func (r registration) HasSyncedChecker() cache.DoneChecker { return r }

func (registration) Name() string { return "in-memory informer" }

func (registration) Done() <-chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}

// pointer is a pointer to an API type.
type pointer[T any] interface {
	*T
	runtime.Object
}

func newIndexer() cache.Indexer {
	indexers := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
	return cache.NewIndexer(cache.MetaNamespaceKeyFunc, indexers)
}

func decodeInto[T any, P pointer[T]](data []byte) (runtime.Object, error) {
	object := P(new(T))
	return object, json.Unmarshal(data, object)
}

// contents returns the objects of an indexer that holds only the type P.
func contents[P runtime.Object](objects cache.Indexer) []P {
	var all []P
	for _, object := range objects.List() {
		all = append(all, object.(P))
	}
	return all
}
