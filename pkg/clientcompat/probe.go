package clientcompat

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
)

// probeUserAgent marks a probe, for the filter and in the audit log. It is no secret: a client that sends it only
// gives up the filter's protection.
const probeUserAgent = "clientcompat-probe"

// selectsNothing is the labelSelector of a probe.
const selectsNothing = probeUserAgent + "=selects-nothing"

var errNoBookmark = errors.New("the storage's Watch has not sent the bookmark with the annotation " +
	metav1.InitialEventsAnnotationKey)

// A probeFunc starts a streaming list, and returns nil once the bookmark that ends the initial events arrives.
type probeFunc func(ctx context.Context, resource schema.GroupVersionResource, namespace string) error

// loopbackProbe probes through the server's whole handler chain, since storage may depend on any filter in it.
func loopbackProbe(config *server.Config) probeFunc {
	drained := wait.ContextForChannel(config.DrainedNotify())
	return func(ctx context.Context, resource schema.GroupVersionResource, namespace string) error {
		// An open watch would delay the server's exit.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(drained, cancel)()

		loopback := rest.CopyConfig(config.LoopbackClientConfig)
		loopback.UserAgent = probeUserAgent
		client, err := dynamic.NewForConfig(loopback)
		if err != nil {
			return err
		}
		events, err := client.Resource(resource).Namespace(namespace).Watch(ctx, metav1.ListOptions{
			LabelSelector:        selectsNothing,
			SendInitialEvents:    ptr.To(true),
			ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
			AllowWatchBookmarks:  true,
		})
		if err == nil {
			defer events.Stop()
			err = readToBookmark(events)
		}
		if err != nil && ctx.Err() != nil {
			return errNoBookmark
		}
		return err
	}
}

func readToBookmark(events watch.Interface) error {
	for event := range events.ResultChan() {
		switch event.Type {
		case watch.Error:
			return apierrors.FromObject(event.Object)
		case watch.Bookmark:
			object, err := meta.Accessor(event.Object)
			if err == nil && object.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true" {
				return nil
			}
		}
	}
	return errNoBookmark
}
