package storeidentity

import (
	"context"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	apiregistration "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset/typed/apiregistration/v1"

	"github.com/skewsafe/skewsafe/internal/server/objectwatch"
	"github.com/skewsafe/skewsafe/pkg/negotiate"
)

func (g *Guard) addConfigMapWatch(negotiator *negotiate.Negotiator) error {
	name := g.record.name
	resource := corev1.SchemeGroupVersion.WithResource("configmaps")
	config, err := negotiator.InformerConfig(resource, "ConfigMap", newForbiddenLogger("the ConfigMap "+name.String()))
	if err != nil {
		return err
	}
	client, err := corev1client.NewForConfig(config)
	g.watches = append(g.watches, func(ctx context.Context, changed func()) {
		objectwatch.Run(ctx, client.ConfigMaps(name.Namespace), &corev1.ConfigMap{}, name.Name, changed)
	})
	return err
}

func (g *Guard) addAPIServiceWatches(negotiator *negotiate.Negotiator) error {
	resource := apiregistrationv1.SchemeGroupVersion.WithResource("apiservices")
	config, err := negotiator.InformerConfig(resource, "APIService", newForbiddenLogger("the server's APIServices"))
	if err != nil {
		return err
	}
	client, err := apiregistration.NewForConfig(config)
	for _, name := range g.apiServiceNames {
		g.watches = append(g.watches, func(ctx context.Context, changed func()) {
			objectwatch.Run(ctx, client.APIServices(), &apiregistrationv1.APIService{}, name, changed)
		})
	}
	return err
}

// newForbiddenLogger returns a callback for InformerConfig, which logs that objects may not be watched.
func newForbiddenLogger(objects string) func(negotiate.State) {
	logs := rate.Sometimes{Interval: time.Minute}
	return func(state negotiate.State) {
		if state == negotiate.Forbidden {
			logs.Do(func() { klog.ErrorS(nil, "Cannot follow the store's identity: grant list and watch on "+objects) })
		}
	}
}
