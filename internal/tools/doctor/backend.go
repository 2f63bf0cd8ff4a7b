package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/skewsafe/skewsafe/internal/tools/checks"
)

const (
	// probedPods is how many pods are asked for their /readyz.
	probedPods = 5
	// probeTimeout is short, because many clusters do not let the control plane reach a pod's address. It is longer
	// than the ten seconds for which a server waits for its host.
	probeTimeout = 15 * time.Second
)

// A backend holds the pods and workloads behind a Service. It is empty if the Service has no selector.
type backend struct {
	service *corev1.Service
	// pods are those that run or are to run. The unready ones come first, and then the newest.
	pods []*pod
	// ended is the newest pod that has failed or completed, if any.
	ended     *corev1.Pod
	workloads []workload
	// The errors of reading the Service or the pods, and the workloads.
	podsErr, workloadsErr error
}

type pod struct {
	corev1.Pod
	// port is the one that the APIService leads to, or zero.
	port     int32
	symptoms checks.Symptoms
}

// readBackend runs concurrently with the shared checks, so it must not add findings.
func (e *serverDiagnoser) readBackend(ctx context.Context) *backend {
	service, err := e.kube.CoreV1().Services(e.service.Namespace).Get(ctx, e.service.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return &backend{} // the request check reports it
	case err != nil:
		return &backend{podsErr: err}
	case len(service.Spec.Selector) == 0:
		return &backend{}
	}
	selector := labels.SelectorFromSet(service.Spec.Selector)
	b := &backend{service: service}
	b.workloads, b.workloadsErr = e.readWorkloads(ctx, selector)
	list, err := e.kube.CoreV1().Pods(service.Namespace).List(ctx, metav1.ListOptions{
		LabelSelector: selector.String(),
		Limit:         listLimit,
	})
	if err != nil {
		b.podsErr = err
		return b
	}
	// The newest pod shows where a rollout is heading.
	slices.SortStableFunc(list.Items, func(a, b corev1.Pod) int {
		return b.CreationTimestamp.Compare(a.CreationTimestamp.Time)
	})
	var ready []*pod
	for _, item := range list.Items {
		p := &pod{Pod: item}
		p.port = p.portNumber(e.targetPort(service))
		switch {
		case p.DeletionTimestamp != nil:
		case p.Status.Phase == corev1.PodFailed || p.Status.Phase == corev1.PodSucceeded:
			b.ended = cmp.Or(b.ended, &item)
		case p.ready():
			ready = append(ready, p)
		default:
			b.pods = append(b.pods, p)
		}
	}
	b.pods = append(b.pods, ready...)
	e.probe(ctx, b.pods[:min(len(b.pods), probedPods)])
	return b
}

// probe reads each pod's /readyz through the host, because a pod with no readiness probe is always Ready.
func (e *serverDiagnoser) probe(ctx context.Context, pods []*pod) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var wg sync.WaitGroup
	for _, p := range pods {
		if p.port != 0 && p.Status.Phase == corev1.PodRunning {
			proxy := fmt.Sprintf("/api/v1/namespaces/%s/pods/https:%s:%d/proxy", p.Namespace, p.Name, p.port)
			wg.Go(func() { p.symptoms = checks.ReadSymptoms(ctx, e.checks, proxy) })
		}
	}
	wg.Wait()
}

// targetPort returns the Service's target for the APIService's port. It is zero if the Service lacks that port.
func (e *serverDiagnoser) targetPort(service *corev1.Service) intstr.IntOrString {
	for _, port := range service.Spec.Ports {
		if port.Port == ptr.Deref(e.apiServices[0].Spec.Service.Port, 443) {
			return port.TargetPort
		}
	}
	return intstr.IntOrString{}
}

func (p *pod) portNumber(target intstr.IntOrString) int32 {
	if target.Type == intstr.Int {
		return target.IntVal
	}
	for _, container := range slices.Concat(p.Spec.Containers, p.Spec.InitContainers) {
		for _, port := range container.Ports {
			if port.Name == target.StrVal {
				return port.ContainerPort
			}
		}
	}
	return 0
}

func (p *pod) ready() bool {
	return slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func (b *backend) readyPods() int {
	n := 0
	for _, p := range b.pods {
		if p.ready() {
			n++
		}
	}
	return n
}

// spec returns the spec of the first pod, or else of a workload's template, or nil.
func (b *backend) spec() *corev1.PodSpec {
	switch {
	case len(b.pods) > 0:
		return &b.pods[0].Spec
	case len(b.workloads) > 0:
		return &b.workloads[0].template.Spec
	}
	return nil
}

func (b *backend) accountName() string {
	if spec := b.spec(); spec != nil {
		return cmp.Or(spec.ServiceAccountName, "default")
	}
	return ""
}

func (b *backend) arguments() []string {
	var arguments []string
	if spec := b.spec(); spec != nil {
		for _, container := range spec.Containers {
			arguments = slices.Concat(arguments, container.Command, container.Args)
		}
	}
	return arguments
}

// warnings returns the latest Warning events of an object. They only add detail, so an error gives none.
func (e *serverDiagnoser) warnings(ctx context.Context, kind string, object metav1.Object) []string {
	const shown = 2
	list, err := e.kube.CoreV1().Events(object.GetNamespace()).List(ctx, metav1.ListOptions{
		FieldSelector: "type=Warning,involvedObject.kind=" + kind + ",involvedObject.name=" + object.GetName(),
		Limit:         listLimit,
	})
	if err != nil {
		return nil
	}
	lastSeen := func(event corev1.Event) time.Time {
		return cmp.Or(event.LastTimestamp.Time, event.CreationTimestamp.Time)
	}
	slices.SortFunc(list.Items, func(a, b corev1.Event) int { return lastSeen(b).Compare(lastSeen(a)) })
	var texts []string
	for _, event := range list.Items {
		text := fmt.Sprintf("event %s: %.400s", event.Reason, event.Message)
		predecessor := event.InvolvedObject.UID != "" && event.InvolvedObject.UID != object.GetUID()
		if !predecessor && len(texts) < shown && !slices.Contains(texts, text) {
			texts = append(texts, text)
		}
	}
	return texts
}

// nameNetworkPolicies adds to the hint of a failed connection the policies that restrict that direction.
func (e *serverDiagnoser) nameNetworkPolicies(ctx context.Context, b *backend) {
	inbound := e.report.find(checks.Timeout)
	outbound := e.report.find(checks.HostUnreachable)
	if len(b.pods) == 0 || inbound == nil && outbound == nil {
		return
	}
	policies := e.kube.NetworkingV1().NetworkPolicies(e.service.Namespace)
	list, err := policies.List(ctx, metav1.ListOptions{Limit: listLimit})
	if err != nil {
		return // the hint already says where to look
	}
	for direction, finding := range map[networkingv1.PolicyType]*Finding{
		networkingv1.PolicyTypeIngress: inbound,
		networkingv1.PolicyTypeEgress:  outbound,
	} {
		var names []string
		for _, policy := range list.Items {
			selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.PodSelector)
			selected := err == nil && selector.Matches(labels.Set(b.pods[0].Labels))
			if selected && slices.Contains(policy.Spec.PolicyTypes, direction) {
				names = append(names, policy.Name)
			}
		}
		if finding != nil && len(names) > 0 {
			finding.Hint += fmt.Sprintf(" These NetworkPolicies restrict the pod's %s: %s.",
				strings.ToLower(string(direction)), strings.Join(names, ", "))
		}
	}
}
