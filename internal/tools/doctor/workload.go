package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/skewsafe/skewsafe/internal/tools/checks"
)

const workloadCheck = "workload"

// A workload is a Deployment, a StatefulSet or a DaemonSet.
type workload struct {
	kind       string
	meta       metav1.ObjectMeta
	template   corev1.PodTemplateSpec
	wanted     int32
	conditions []appsv1.DeploymentCondition
}

func (w workload) String() string { return "the " + w.kind + " " + w.meta.Name }

// condition returns the message of a condition that has that status.
func (w workload) condition(kind appsv1.DeploymentConditionType, status corev1.ConditionStatus) (string, bool) {
	for _, c := range w.conditions {
		if c.Type == kind && c.Status == status {
			return fmt.Sprintf("%s: %.600s", c.Reason, c.Message), true
		}
	}
	return "", false
}

// readWorkloads returns the workloads whose pods the Service would select.
func (e *serverDiagnoser) readWorkloads(ctx context.Context, selector labels.Selector) ([]workload, error) {
	apps := e.kube.AppsV1()
	options := metav1.ListOptions{Limit: listLimit}
	var all []workload
	deployments, err := apps.Deployments(e.service.Namespace).List(ctx, options)
	if err != nil {
		return nil, err
	}
	for _, d := range deployments.Items {
		wanted := ptr.Deref(d.Spec.Replicas, 1)
		all = append(all, workload{"Deployment", d.ObjectMeta, d.Spec.Template, wanted, d.Status.Conditions})
	}
	statefulSets, err := apps.StatefulSets(e.service.Namespace).List(ctx, options)
	if err != nil {
		return nil, err
	}
	for _, s := range statefulSets.Items {
		all = append(all, workload{"StatefulSet", s.ObjectMeta, s.Spec.Template, ptr.Deref(s.Spec.Replicas, 1), nil})
	}
	daemonSets, err := apps.DaemonSets(e.service.Namespace).List(ctx, options)
	if err != nil {
		return nil, err
	}
	for _, d := range daemonSets.Items {
		all = append(all, workload{"DaemonSet", d.ObjectMeta, d.Spec.Template, d.Status.DesiredNumberScheduled, nil})
	}
	unselected := func(w workload) bool { return !selector.Matches(labels.Set(w.template.Labels)) }
	return slices.DeleteFunc(all, unselected), nil
}

// checkWorkloads reports why pods are missing, or why a rollout is stuck.
func (e *serverDiagnoser) checkWorkloads(ctx context.Context, b *backend) {
	if b.workloadsErr != nil {
		e.report.skip(workloadCheck, b.workloadsErr)
		return
	}
	down := len(b.pods) == 0 && b.podsErr == nil && !e.passed(checks.Request)
	if down && len(b.workloads) == 0 {
		message := fmt.Sprintf("the Service's selector %s matches no running pod and no workload",
			labels.Set(b.service.Spec.Selector))
		e.report.fail(workloadCheck, Problem, noPods, strings.Join(append([]string{message}, b.endedPod()...), "; "),
			"Correct the selector, or install the server. If it was uninstalled, delete the APIService.")
	}
	for _, w := range b.workloads {
		describe := fmt.Sprintf("For details, run kubectl -n %s describe %s %s.",
			w.meta.Namespace, strings.ToLower(w.kind), w.meta.Name)
		failure, cannotCreate := w.condition(appsv1.DeploymentReplicaFailure, corev1.ConditionTrue)
		stall, stalled := w.condition(appsv1.DeploymentProgressing, corev1.ConditionFalse)
		switch {
		case down && w.wanted == 0:
			e.report.fail(workloadCheck, Problem, scaledToZero, w.String()+" is scaled to zero",
				"Scale it up, or give a DaemonSet a node that it may run on. "+
					"If the server was uninstalled, delete the APIService.")
		case down && cannotCreate:
			e.report.fail(workloadCheck, Problem, podsNotCreated, w.String()+" cannot create pods: "+failure, describe)
		case down:
			details := []string{w.String() + " has no running pod"}
			details = slices.Concat(details, e.warnings(ctx, w.kind, &w.meta), b.endedPod())
			e.report.fail(workloadCheck, Problem, podsNotCreated, strings.Join(details, "; "), describe)
		case cannotCreate:
			e.report.fail(workloadCheck, Warning, podsNotCreated, w.String()+" cannot create pods: "+failure,
				"A pod that ends will not be replaced. "+describe)
		case stalled:
			e.report.fail(workloadCheck, Warning, rolloutStuck, w.String()+" cannot roll out: "+stall, describe)
		}
	}
}

func (b *backend) endedPod() []string {
	if b.ended == nil {
		return nil
	}
	return append([]string{b.ended.Name + " is " + string(b.ended.Status.Phase)}, statusOf(b.ended)...)
}
