package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/skewsafe/skewsafe/internal/tools/checks"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

const podsCheck = "pods"

// checkBackend follows the Service to its workloads and pods. It returns the symptoms of the least healthy pod.
func (e *serverDiagnoser) checkBackend(ctx context.Context, b *backend) checks.Symptoms {
	if b.podsErr != nil {
		e.report.skip(podsCheck, b.podsErr)
	}
	if b.service != nil {
		e.checkWorkloads(ctx, b)
	}
	var write result.Result
	for _, checked := range e.results {
		if checked.Check == checks.Write && write.Reason != checks.AdmissionNotReady {
			write = checked
		}
	}
	if len(b.pods) == 0 {
		return checks.Symptoms{Write: write}
	}

	worst := b.pods[max(0, slices.IndexFunc(b.pods, (*pod).unhealthy))]
	if write.Reason == checks.AdmissionNotReady || len(b.pods) == 1 {
		worst.symptoms.Write = write // with more pods, another may have taken the write
	}
	log := e.readLog(ctx, worst)
	if worst.unhealthy() || worst.symptoms.Waiting() {
		worst.symptoms.Log = log
	}
	e.checkReadiness(ctx, b, worst)
	e.checkEndpoints(ctx, b)
	for _, p := range b.pods {
		e.checkRestarts(p)
		if checked, ok := p.symptoms.Egress(); ok && e.report.find(checked.Reason) == nil {
			e.report.fail(podsCheck, Problem, checked.Reason, p.Name+": "+checked.Message, checked.Fix)
		}
	}
	// The log of a healthy pod may have connection errors that are long past, so it is not used above.
	worst.symptoms.Log = log
	return worst.symptoms
}

func (p *pod) unhealthy() bool { return !p.ready() || len(p.symptoms.Failing()) > 0 }

// readLog returns the end of the log of the container that serves, or that has just crashed. It only adds detail, so
// after an error the container's last termination message stands in for it.
func (e *serverDiagnoser) readLog(ctx context.Context, p *pod) string {
	options := &corev1.PodLogOptions{
		Container:  p.Spec.Containers[0].Name,
		TailLines:  new(int64(1000)),
		LimitBytes: new(int64(1 << 20)),
	}
	for _, container := range p.Spec.Containers {
		for _, port := range container.Ports {
			if port.ContainerPort == p.port {
				options.Container = container.Name
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second) // the node may be down
	defer cancel()
	// For a container that waits to restart, the kubelet gives the log of its last run.
	log, err := e.kube.CoreV1().Pods(p.Namespace).GetLogs(p.Name, options).DoRaw(ctx)
	if err == nil {
		return string(log)
	}
	for _, status := range p.Status.ContainerStatuses {
		if last := status.LastTerminationState.Terminated; status.Name == options.Container && last != nil {
			return last.Message
		}
	}
	return ""
}

func (e *serverDiagnoser) checkReadiness(ctx context.Context, b *backend, p *pod) {
	count := fmt.Sprintf("%d of %d ready", b.readyPods(), len(b.pods))
	if !p.unhealthy() {
		readyz := p.symptoms.Readyz
		switch {
		case readyz.OK():
			e.report.pass(podsCheck, "%s", count)
		case readyz.Code == http.StatusForbidden && strings.Contains(readyz.String(), "pods/proxy"):
			e.report.pass(podsCheck, "%s", count)
			e.report.skip(podsCheck, errors.New("the pods' own /readyz was not read: "+readyz.String()))
		default:
			e.report.pass(podsCheck, "%s, by pod status only: kube-apiserver cannot get /readyz of %s", count, p.Name)
		}
		return
	}

	details := append([]string{count, p.Name + " is " + string(p.Status.Phase)}, statusOf(&p.Pod)...)
	common := p.symptoms.CommonError()
	if failing := p.symptoms.Failing(); len(failing) > 0 {
		details = append(details, "/readyz fails: "+strings.Join(failing, ", "))
	} else if line := lastLine(p.symptoms.Log); !strings.Contains(strings.Join(details, "")+common, line) {
		details = append(details, "its log ends with: "+line)
	}
	if common != "" {
		details = append(details, common)
	}
	details = append(details, e.warnings(ctx, "Pod", &p.Pod)...)
	severity := Warning
	getsRequests := p.ready() || b.service.Spec.PublishNotReadyAddresses
	if b.readyPods() == 0 || getsRequests {
		severity = Problem
	}
	e.report.fail(podsCheck, severity, checks.NotReady, strings.Join(details, "; "),
		fmt.Sprintf("Run kubectl -n %s describe pod %s, and read the pod's logs.", p.Namespace, p.Name))
}

// statusOf returns the reasons that the scheduler and the kubelet give for a pod that does not serve.
func statusOf(p *corev1.Pod) []string {
	var details []string
	add := func(prefix, message string) {
		details = append(details, strings.TrimSuffix(fmt.Sprintf("%s: %.400s", prefix, message), ": "))
	}
	if p.Status.Reason != "" {
		add(p.Status.Reason, p.Status.Message)
	}
	for _, c := range p.Status.Conditions {
		// Conditions about containers say less than the containers' own states.
		if c.Status != corev1.ConditionTrue && c.Reason != "" && !strings.HasPrefix(c.Reason, "Containers") {
			add(c.Reason, c.Message)
		}
	}
	for _, status := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		if waiting := status.State.Waiting; waiting != nil && waiting.Reason != "PodInitializing" {
			add(status.Name+" is in "+waiting.Reason, waiting.Message)
		}
		last := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
		if last != nil && !status.Ready {
			add(status.Name+" last "+exitOf(last), lastLine(last.Message))
		}
	}
	return details
}

func exitOf(state *corev1.ContainerStateTerminated) string {
	return strings.TrimSuffix(fmt.Sprintf("exited with %d (%s)", state.ExitCode, state.Reason), " ()")
}

func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return fmt.Sprintf("%.400s", text[strings.LastIndex(text, "\n")+1:])
}

// checkRestarts finds a pod that is ready only between crashes.
func (e *serverDiagnoser) checkRestarts(p *pod) {
	for _, status := range p.Status.ContainerStatuses {
		last := status.LastTerminationState.Terminated
		recent := p.ready() && last != nil && time.Since(last.FinishedAt.Time) < 15*time.Minute
		if !recent || status.RestartCount < 3 && last.Reason != "OOMKilled" || e.report.find(restarting) != nil {
			continue
		}
		message := fmt.Sprintf("the container %s of %s %s at %s, and its restart count is %d",
			status.Name, p.Name, exitOf(last), last.FinishedAt.UTC().Format(time.RFC3339), status.RestartCount)
		e.report.fail(podsCheck, Warning, restarting, message, fmt.Sprintf(
			"Read kubectl -n %s logs --previous %s -c %s. After OOMKilled, raise the memory limit.",
			p.Namespace, p.Name, status.Name))
	}
}

// checkEndpoints finds ready pods that get no requests, or that get them and do not serve.
func (e *serverDiagnoser) checkEndpoints(ctx context.Context, b *backend) {
	const check = "endpoints"
	target := e.targetPort(b.service)
	// Where no pod answers although requests succeed, the fault is in the path to the pods' own addresses.
	othersAnswer := slices.ContainsFunc(b.pods, func(p *pod) bool { return p.symptoms.Readyz.OK() })
	routable := 0
	for _, p := range b.pods {
		switch readyz := p.symptoms.Readyz; {
		case !p.ready():
		case p.port != 0:
			routable++
			if othersAnswer && checks.WasRefused(readyz) {
				e.report.fail(check, Problem, checks.ConnectionRefused,
					fmt.Sprintf("%s is Ready and does not serve on port %d, so some requests fail: %s",
						p.Name, p.port, readyz),
					"Give the server a readiness probe, and check that the Service selects only its pods.")
			}
		case target.StrVal != "" && !e.passed(checks.Request) && e.report.find(noTargetPort) == nil:
			e.report.fail(check, Problem, noTargetPort,
				fmt.Sprintf("the Service's targetPort is %q, and %s has no port of that name", target.StrVal, p.Name),
				"Give the container's port that name, or correct the Service.")
		}
	}
	if routable > 0 && e.report.find(checks.NoEndpoints) != nil {
		message := fmt.Sprintf("the Service has no ready endpoint, although it selects ready pods (%d)", routable)
		details := append([]string{message}, e.warnings(ctx, "Service", b.service)...)
		e.report.fail(check, Problem, staleEndpoints, strings.Join(details, "; "),
			"If this persists, kube-controller-manager is not updating the endpoints. The server is not at fault.")
	}
}
