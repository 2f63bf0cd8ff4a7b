package fence

import (
	"context"
	"fmt"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
)

// watchBuffer is the size of upstream's own channel of events.
const watchBuffer = 100

// Get implements storage.Interface.
func (s *Store) Get(ctx context.Context, key string, opts storage.GetOptions, out runtime.Object) error {
	if err := s.etcd.Get(ctx, key, opts, out); err != nil {
		return err
	}
	return s.confirm(out)
}

// GetList implements storage.Interface.
func (s *Store) GetList(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object) error {
	if err := s.etcd.GetList(ctx, key, opts, list); err != nil {
		if ctx.Err() == nil {
			s.listFailed.Store(true)
		}
		return err
	}
	if !s.codec.unexplained.used.Load() {
		return nil
	}
	return meta.EachListItem(list, s.confirm)
}

// ListFailed reports whether a list has ever failed. The watch cache cannot fill while an object is undecodable.
func (s *Store) ListFailed() bool { return s.listFailed.Load() }

// Watch implements storage.Interface.
func (s *Store) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	source, err := s.etcd.Watch(ctx, key, opts)
	if err != nil {
		return nil, err
	}
	events := make(chan watch.Event, watchBuffer)
	proxy := watch.NewProxyWatcher(events)
	go func() {
		defer close(events)
		defer source.Stop()
		s.forward(source.ResultChan(), events, proxy.StopChan())
	}()
	return proxy, nil
}

// forward confirms each event and passes it on, until one fails or either side ends.
func (s *Store) forward(from <-chan watch.Event, to chan<- watch.Event, stop <-chan struct{}) {
	for failed := false; !failed; {
		var event watch.Event
		var open bool
		select {
		case event, open = <-from:
		case <-stop:
		}
		if !open {
			return
		}
		if err := s.confirm(event.Object); err != nil {
			event = watch.Event{Type: watch.Error, Object: new(apierrors.NewInternalError(err).Status())}
			failed = true
		}
		select {
		case to <- event:
		case <-stop:
			return
		}
	}
}

// confirm fails if an object may have lost a field because this replica is too old for the storage record. A
// replica that was paused or disconnected may not have seen the current record, and a client could write the incomplete
// object back through a newer replica.
func (s *Store) confirm(object runtime.Object) error {
	if !s.codec.unexplained.has(object) {
		return nil
	}
	metadata, err := meta.CommonAccessor(object)
	if err != nil {
		return err
	}
	revision, _ := strconv.ParseInt(metadata.GetResourceVersion(), 10, 64) // An empty result has none.
	if err := s.codec.Views.Confirm(revision); err != nil {
		return fmt.Errorf("etcd holds fields that this release does not know: %w", err)
	}
	return nil
}
