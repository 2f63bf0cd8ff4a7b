package main

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/metrics/pkg/apis/custom_metrics"
	"sigs.k8s.io/custom-metrics-apiserver/pkg/provider"

	skewsafev1 "github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1"
	skewsafev1client "github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned/typed/skewsafe/v1"
)

// annotation holds an object's queue length. A real adapter would ask a monitoring system.
const annotation = "skewsafe.example.com/queue-length"

var (
	podQueueLength = provider.CustomMetricInfo{
		GroupResource: schema.GroupResource{Resource: "pods"},
		Namespaced:    true,
		Metric:        "queue_length",
	}
	poolQueueLength = provider.CustomMetricInfo{
		GroupResource: skewsafev1.SchemeGroupVersion.WithResource("workerpools").GroupResource(),
		Namespaced:    true,
		Metric:        "queue_length",
	}
)

// queueLengths provides the metric queue_length for every pod, and for every WorkerPool that has the annotation.
type queueLengths struct {
	pods  corev1client.PodsGetter
	pools skewsafev1client.WorkerPoolsGetter
}

func (queueLengths) ListAllMetrics() []provider.CustomMetricInfo {
	return []provider.CustomMetricInfo{podQueueLength, poolQueueLength}
}

func (q queueLengths) GetMetricByName(ctx context.Context, name types.NamespacedName, info provider.CustomMetricInfo,
	_ labels.Selector) (*custom_metrics.MetricValue, error) {
	var object metav1.Object
	var err error
	switch info {
	case podQueueLength:
		object, err = q.pods.Pods(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	case poolQueueLength:
		object, err = q.pools.WorkerPools(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	default:
		err = provider.NewMetricNotFoundError(info.GroupResource, info.Metric)
	}
	if err != nil {
		return nil, err
	}
	return readQueueLength(info, object)
}

func (q queueLengths) GetMetricBySelector(ctx context.Context, namespace string, selector labels.Selector,
	info provider.CustomMetricInfo, _ labels.Selector) (*custom_metrics.MetricValueList, error) {
	options := metav1.ListOptions{LabelSelector: selector.String()}
	var list runtime.Object
	var err error
	switch info {
	case podQueueLength:
		list, err = q.pods.Pods(namespace).List(ctx, options)
	case poolQueueLength:
		list, err = q.pools.WorkerPools(namespace).List(ctx, options)
	default:
		err = provider.NewMetricNotFoundError(info.GroupResource, info.Metric)
	}
	if err != nil {
		return nil, err
	}
	values := &custom_metrics.MetricValueList{}
	err = meta.EachListItem(list, func(item runtime.Object) error {
		value, err := readQueueLength(info, item.(metav1.Object))
		if apierrors.IsNotFound(err) {
			return nil
		}
		if err != nil {
			return err
		}
		values.Items = append(values.Items, *value)
		return nil
	})
	return values, err
}

// readQueueLength returns the metric info of object, or a NotFound error if object has no value.
func readQueueLength(info provider.CustomMetricInfo, object metav1.Object) (*custom_metrics.MetricValue, error) {
	text := object.GetAnnotations()[annotation]
	described := custom_metrics.ObjectReference{Namespace: object.GetNamespace(), Name: object.GetName()}
	switch info {
	case podQueueLength:
		described.APIVersion, described.Kind = "v1", "Pod"
		text = cmp.Or(text, "0") // A new pod has an empty queue.
	case poolQueueLength:
		described.APIVersion, described.Kind = skewsafev1.SchemeGroupVersion.String(), "WorkerPool"
	}
	if text == "" {
		return nil, provider.NewMetricNotFoundForError(info.GroupResource, info.Metric, described.Name)
	}
	length, err := resource.ParseQuantity(text)
	if err != nil {
		err = fmt.Errorf("annotation %s of %s %s: %w", annotation, described.Kind, described.Name, err)
		return nil, apierrors.NewInternalError(err)
	}
	return &custom_metrics.MetricValue{
		DescribedObject: described,
		Metric:          custom_metrics.MetricIdentifier{Name: info.Metric},
		Timestamp:       metav1.Now(),
		Value:           length,
	}, nil
}
