package upstream

import (
	"context"

	"google.golang.org/grpc/metadata"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
)

// ownStream puts a store's watches on a separate gRPC stream. The etcd client selects the stream by the context's
// metadata.
//
// A watch cache requests a progress notification from etcd before it answers a list. etcd sends none on a stream while
// any watch on that stream starts after the latest revision, as a new watch does. On an idle etcd, each list on a
// shared stream would then wait for 3 seconds.
type ownStream struct {
	storage.Interface
	id string
}

func withOwnStream(s storage.Interface) storage.Interface { return ownStream{s, rand.String(16)} }

func (s ownStream) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	return s.Interface.Watch(s.mark(ctx), key, opts)
}

func (s ownStream) RequestWatchProgress(ctx context.Context) error {
	return s.Interface.RequestWatchProgress(s.mark(ctx))
}

func (s ownStream) mark(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "store", s.id)
}
