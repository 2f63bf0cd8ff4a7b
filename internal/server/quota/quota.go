// Package quota enforces object-count quotas, which kube-apiserver does not do for a request that it proxies.
//
// k8s.io/apiserver's CheckRequest makes every decision. Its ResourceQuota plugin is not used, because that plugin:
//
//   - Keeps the server unready and refuses every write while it lacks a permission. This one admits the write, and
//     names the missing rule.
//   - Prefers the quota with the highest resourceVersion that it has seen, even after kube-apiserver was restored from
//     a backup.
//   - Returns 409 after four conflicts, which replicas that share a quota often reach.
package quota

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/initializer"
	"k8s.io/apiserver/pkg/admission/plugin/resourcequota"
	quotaapi "k8s.io/apiserver/pkg/admission/plugin/resourcequota/apis/resourcequota"
	"k8s.io/apiserver/pkg/admission/plugin/resourcequota/apis/resourcequota/validation"
	quotageneric "k8s.io/apiserver/pkg/quota/v1/generic"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/skewsafe/skewsafe/pkg/negotiate"
)

// PluginName names the plugin in --disable-admission-plugins.
const PluginName = resourcequota.PluginName

var quotaResource = corev1.SchemeGroupVersion.WithResource("resourcequotas")

// Register adds the plugin to those that a server can enable. It also needs NewInitializer.
func Register(plugins *admission.Plugins) {
	plugins.Register(PluginName, func(file io.Reader) (admission.Interface, error) {
		config, err := resourcequota.LoadConfiguration(file)
		if err != nil {
			return nil, err
		}
		if errs := validation.ValidateConfiguration(config); len(errs) > 0 {
			return nil, errs.ToAggregate()
		}
		return &plugin{
			Handler:    admission.NewHandler(admission.Create),
			limited:    config.LimitedResources,
			connectErr: errors.New("the admission options lack quota.NewInitializer"),
			logs:       rate.Sometimes{Interval: time.Minute},
		}, nil
	})
}

// NewInitializer gives the plugin its connection to kube-apiserver.
func NewInitializer(host *rest.Config, negotiator *negotiate.Negotiator) admission.PluginInitializer {
	return hostInitializer{host: host, negotiator: negotiator}
}

type hostInitializer struct {
	host       *rest.Config
	negotiator *negotiate.Negotiator
}

func (i hostInitializer) Initialize(candidate admission.Interface) {
	if p, ok := candidate.(*plugin); ok {
		p.connectErr = p.connect(i.host, i.negotiator)
	}
}

type plugin struct {
	*admission.Handler
	limited    []quotaapi.LimitedResource
	drained    <-chan struct{}
	connectErr error

	client kubernetes.Interface
	queue  reservationQueue
	logs   rate.Sometimes

	// informer is not one of the server's shared informers, because readiness waits for those.
	informer      cache.SharedIndexInformer
	informerState atomic.Pointer[negotiate.State]
}

var (
	_ admission.ValidationInterface        = &plugin{}
	_ initializer.WantsDrainedNotification = &plugin{}
)

func (p *plugin) SetDrainedNotification(drained <-chan struct{}) { p.drained = drained }

func (p *plugin) ValidateInitialization() error { return p.connectErr }

func (p *plugin) connect(host *rest.Config, negotiator *negotiate.Negotiator) error {
	host = rest.CopyConfig(host)
	host.QPS = -1 // A create is waiting for each request.
	var err error
	if p.client, err = kubernetes.NewForConfig(host); err != nil {
		return err
	}

	ctx := wait.ContextForChannel(p.drained)
	p.informerState.Store(new(negotiate.Unknown))
	informerConfig, err := negotiator.InformerConfig(quotaResource, "ResourceQuota", func(state negotiate.State) {
		p.informerState.Store(&state)
		if state == negotiate.Forbidden {
			p.reportMissing(ctx, readPermission)
		}
	})
	if err != nil {
		return err
	}
	informerClient, err := kubernetes.NewForConfig(informerConfig)
	if err != nil {
		return err
	}
	indexers := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
	p.informer = coreinformers.NewResourceQuotaInformer(informerClient, metav1.NamespaceAll, 0, indexers)
	go p.informer.RunWithContext(ctx)
	return nil
}

// Validate reserves quota for a create. The informer's cache decides every create that needs no reservation.
func (p *plugin) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	if a.GetNamespace() == "" || a.GetSubresource() != "" {
		return nil
	}
	if cached, ok := p.listCached(a.GetNamespace()); ok {
		charged, err := chargeQuotas(cached, a, p.limited)
		if err != nil || equality.Semantic.DeepEqual(cached, charged) {
			return err
		}
	}
	err := p.queue.submit(ctx, a, p.reserveBatch)
	if missing, ok := errors.AsType[permission](err); ok {
		p.reportMissing(ctx, missing)
		return nil
	}
	return err
}

// listCached returns false if the informer has not synced, or may no longer list and watch.
func (p *plugin) listCached(namespace string) ([]corev1.ResourceQuota, bool) {
	if *p.informerState.Load() != negotiate.Native || !p.informer.HasSynced() {
		return nil, false
	}
	lister := corelisters.NewResourceQuotaLister(p.informer.GetIndexer())
	cached, err := lister.ResourceQuotas(namespace).List(labels.Everything())
	var quotas []corev1.ResourceQuota
	for _, quota := range cached {
		quotas = append(quotas, *quota)
	}
	return quotas, err == nil
}

// chargeQuotas returns the quotas with the usage of a create added, or the reason to refuse it. It does not modify
// quotas, and adds nothing for a dry run.
func chargeQuotas(
	quotas []corev1.ResourceQuota, a admission.Attributes, limited []quotaapi.LimitedResource,
) ([]corev1.ResourceQuota, error) {
	evaluator := quotageneric.NewObjectCountEvaluator(a.GetResource().GroupResource(), nil, "")
	charged, err := resourcequota.CheckRequest(quotas, a, evaluator, limited)
	if err != nil || a.IsDryRun() {
		return quotas, err
	}
	return charged, nil
}

func newUnavailableError(cause error) error {
	return apierrors.NewServiceUnavailable("cannot check the namespace's ResourceQuotas with kube-apiserver, " +
		"so repeat the request: " + cause.Error())
}
