package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	clientrest "k8s.io/client-go/rest"
)

// storage serves Notes. It has no state of its own, so replicas agree, and a watch can resume after a restart.
type storage struct {
	rest.TableConvertor // `kubectl get` asks for a Table.
	host                corev1client.CoreV1Interface
}

// Discovery advertises a verb for each interface that the storage implements. A mistyped method would drop its verb.
var _ rest.StandardStorage = (*storage)(nil)

func newStorage(config *clientrest.Config) (*storage, error) {
	config = clientrest.CopyConfig(config)
	config.QPS = -1 // Both servers limit requests with API Priority and Fairness.
	client, err := corev1client.NewForConfig(config)
	return &storage{TableConvertor: rest.NewDefaultTableConvertor(resource), host: client}, err
}

func (*storage) New() runtime.Object     { return &Note{} }
func (*storage) NewList() runtime.Object { return &NoteList{} }
func (*storage) NamespaceScoped() bool   { return true }
func (*storage) GetSingularName() string { return "note" }
func (*storage) Destroy()                {}

// configMaps is for the request's namespace. That is empty when the garbage collector or the quota controller lists
// and watches all namespaces.
func (s *storage) configMaps(ctx context.Context) corev1client.ConfigMapInterface {
	return s.host.ConfigMaps(request.NamespaceValue(ctx))
}

func (s *storage) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	return s.get(ctx, name, options.ResourceVersion)
}

func (s *storage) get(ctx context.Context, name, resourceVersion string) (*Note, error) {
	configMap, err := s.configMaps(ctx).Get(ctx, namePrefix+name, metav1.GetOptions{ResourceVersion: resourceVersion})
	if err != nil {
		return nil, toNoteError(err, name)
	}
	if !holdsNote(configMap) {
		return nil, apierrors.NewNotFound(resource, name)
	}
	return toNote(configMap), nil
}

func (s *storage) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	return s.list(ctx, options)
}

func (s *storage) list(ctx context.Context, options *internalversion.ListOptions) (*NoteList, error) {
	hostOptions, err := toHostOptions(options)
	if err != nil {
		return nil, err
	}
	// An informer that lists again names the last resourceVersion that it saw, so that its cache never goes back.
	hostOptions.ResourceVersion = options.ResourceVersion
	hostOptions.ResourceVersionMatch = options.ResourceVersionMatch
	// kubectl and informers read in pages. Storage may ignore the limit, but not cut the list without a continue token.
	hostOptions.Limit = options.Limit
	hostOptions.Continue = options.Continue
	configMaps, err := s.configMaps(ctx).List(ctx, hostOptions)
	if err != nil {
		return nil, err
	}
	// An informer watches from the list's resourceVersion. Without one, it would miss what is deleted in between.
	return &NoteList{ListMeta: configMaps.ListMeta, Items: toNotes(configMaps.Items)}, nil
}

func toNotes(configMaps []corev1.ConfigMap) []Note {
	var notes []Note
	for _, configMap := range configMaps {
		if holdsNote(&configMap) {
			notes = append(notes, *toNote(&configMap))
		}
	}
	return notes
}
