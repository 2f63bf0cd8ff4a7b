package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
)

// Watch sends every change after a resourceVersion once, in order. If the host no longer has them all, its 410 reaches
// the client, and an informer lists again.
//
// Watch never passes on SendInitialEvents, which hosts before 1.34 usually refuse. That would break more than
// streaming lists, because k8s.io/apiserver also sets the option on a plain watch that has no resourceVersion.
func (s *storage) Watch(ctx context.Context, options *internalversion.ListOptions) (watch.Interface, error) {
	hostOptions, err := toHostOptions(options)
	if err != nil {
		return nil, err
	}
	initial, resourceVersion, err := s.initialEvents(ctx, options)
	if err != nil {
		return nil, err
	}
	hostOptions.ResourceVersion = resourceVersion
	// Bookmarks keep an idle informer's resourceVersion fresh, so that it can resume without a list.
	hostOptions.AllowWatchBookmarks = options.AllowWatchBookmarks
	changes, err := s.configMaps(ctx).Watch(ctx, hostOptions)
	if err != nil {
		return nil, err
	}

	events := make(chan watch.Event)
	// The server cancels ctx when the client leaves or the watch times out.
	send := func(event watch.Event) {
		if ctx.Err() != nil {
			return // The host's watch now ends with an error, which is not meant for the client.
		}
		select {
		case events <- event:
		case <-ctx.Done():
		}
	}
	go func() {
		defer close(events) // The client then reconnects. On an open channel, it would wait and miss every change.
		defer changes.Stop()
		for _, event := range initial {
			send(event)
		}
		for event := range changes.ResultChan() {
			if configMap, ok := event.Object.(*corev1.ConfigMap); ok {
				if event.Type != watch.Bookmark && !holdsNote(configMap) {
					continue
				}
				event.Object = toNote(configMap)
			}
			send(event)
		}
	}()
	return watch.NewProxyWatcher(events), nil
}

// initialEvents returns the events with which a watch starts, and the resourceVersion from which it continues.
func (s *storage) initialEvents(
	ctx context.Context, options *internalversion.ListOptions,
) (events []watch.Event, resourceVersion string, err error) {
	resumes := options.ResourceVersion != "" && options.ResourceVersion != "0"
	wanted := ptr.Deref(options.SendInitialEvents, !resumes)
	if resumes && !wanted {
		return nil, options.ResourceVersion, nil
	}
	// A list at a resourceVersion, with no limit, is at least that new.
	list, err := s.list(ctx, &internalversion.ListOptions{
		LabelSelector:   options.LabelSelector,
		FieldSelector:   options.FieldSelector,
		ResourceVersion: options.ResourceVersion,
	})
	if err != nil {
		return nil, "", err
	}
	if !wanted {
		return nil, list.ResourceVersion, nil
	}
	for i := range list.Items {
		events = append(events, watch.Event{Type: watch.Added, Object: &list.Items[i]})
	}
	// An informer of client-go v0.35 or later, as in the garbage collector, is not synced until it gets this bookmark.
	if options.SendInitialEvents != nil && options.AllowWatchBookmarks {
		events = append(events, watch.Event{Type: watch.Bookmark, Object: &Note{ObjectMeta: metav1.ObjectMeta{
			ResourceVersion: list.ResourceVersion,
			Annotations:     map[string]string{metav1.InitialEventsAnnotationKey: "true"},
		}}})
	}
	return events, list.ResourceVersion, nil
}
