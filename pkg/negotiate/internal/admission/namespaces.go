package admission

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/proxy"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/tracker"
)

// followNamespaces returns the indexer that the lifecycle, policy and webhook plugins share.
func (a *Admission) followNamespaces() cache.Indexer {
	api := a.tracker.Add(apis.API{Resource: "namespaces", Kind: "Namespace", Versions: []string{"v1"}}, tracker.Input)
	reader := api.Open(tracker.AdmissionQuery)
	store := &proxy.Store{Reader: reader, Objects: newIndexer(), Decode: decodeNamespace, Listed: reader.Loaded}
	go store.Follow(a.ctx, a.prober)
	return namespaceIndexer{Indexer: store.Objects, admission: a, reader: reader}
}

// decodeNamespace drops managedFields, which admission never shows to a policy.
func decodeNamespace(data []byte) (runtime.Object, error) {
	object, err := decodeInto[corev1.Namespace](data)
	object.(*corev1.Namespace).ManagedFields = nil
	return object, err
}

// namespaceIndexer falls back to a GET for each namespace while namespaces cannot be listed and watched. It is called
// only for decisions that depend on a namespace, so other writes are unaffected.
type namespaceIndexer struct {
	cache.Indexer
	admission *Admission
	reader    *tracker.Reader
}

func (i namespaceIndexer) GetByKey(name string) (any, bool, error) {
	reason, _ := i.reader.Check()
	if reason == "" {
		return i.Indexer.GetByKey(name)
	}
	ctx, cancel := context.WithTimeout(i.admission.ctx, maxWait)
	defer cancel()
	namespace, err := i.admission.kubeClient.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, false, nil
	case err != nil:
		message := fmt.Sprintf("admission needs the namespace %s: %s", name, reason)
		return nil, false, apierrors.NewServiceUnavailable(message)
	}
	return namespace, true, nil
}
