// Package doctor diagnoses any aggregated apiserver from outside, through its host, and changes nothing.
//
// It runs the checks of package checks, which show what the server's clients get. It then looks for the cause in what
// the cluster reports: the APIService, the Service, the workload, its pods and their events, and RBAC.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	apiregistration "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset/typed/apiregistration/v1"

	"github.com/skewsafe/skewsafe/internal/tools/checks"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

const (
	// parallelServers is how many servers are examined at a time.
	parallelServers = 16
	// extraTime is how long the requests to one server may take in all, beyond the timeout of one request.
	extraTime = 15 * time.Second
	// listLimit bounds each list of pods, workloads, events or NetworkPolicies.
	listLimit = 500
)

// Options choose what to examine.
type Options struct {
	// APIService is an APIService's name. The default is every one that is aggregated.
	APIService string
	// ServiceAccount is the server's. The default is that of the pods behind its Service.
	ServiceAccount types.NamespacedName
}

// A serverDiagnoser diagnoses one server.
type serverDiagnoser struct {
	report      *Server
	kube        kubernetes.Interface
	checks      *checks.Client
	service     types.NamespacedName
	account     types.NamespacedName
	apiServices []apiregistrationv1.APIService
	// parameters and grants are read from the host once, for all servers.
	parameters func() ([]parameter, error)
	grants     func() ([]roleGrant, error)

	// results are those of the shared checks, for all versions.
	results []result.Result
	// needs are the resources of the host that the server has shown it may need to read.
	needs []need
}

// Examine runs every check. An error means that there is nothing to report; what fails later is a finding.
func Examine(ctx context.Context, config *rest.Config, options Options) (Report, error) {
	config = rest.CopyConfig(config)
	config.RateLimiter = checks.NewRateLimiter() // one limit for all clients
	apiServices, err := aggregated(ctx, config, options.APIService)
	if err != nil {
		return Report{}, err
	}
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return Report{}, err
	}
	client, err := checks.New(config)
	if err != nil {
		return Report{}, err
	}
	client.Apply = true
	parameters := sync.OnceValues(func() ([]parameter, error) { return readParameters(ctx, client) })
	grants := sync.OnceValues(func() ([]roleGrant, error) {
		ctx, cancel := context.WithTimeout(ctx, client.Timeout())
		defer cancel()
		return readGrants(ctx, kube)
	})

	report := Report{Servers: []*Server{}}
	diagnosers := map[types.NamespacedName]*serverDiagnoser{}
	for _, apiService := range apiServices {
		reference := apiService.Spec.Service
		service := types.NamespacedName{Namespace: reference.Namespace, Name: reference.Name}
		e := diagnosers[service]
		if e == nil {
			e = &serverDiagnoser{
				kube: kube, checks: client, parameters: parameters, grants: grants,
				service: service, account: options.ServiceAccount,
			}
			e.report = &Server{Service: service.String()}
			diagnosers[service] = e
			report.Servers = append(report.Servers, e.report)
		}
		e.apiServices = append(e.apiServices, apiService)
		e.report.APIServices = append(e.report.APIServices, apiService.Name)
	}
	if len(diagnosers) > 1 && options.ServiceAccount.Name != "" {
		return Report{}, fmt.Errorf(
			"the cluster has %d aggregated servers: name the APIService that --service-account is for", len(diagnosers))
	}
	var group errgroup.Group
	group.SetLimit(parallelServers)
	for _, e := range diagnosers {
		group.Go(func() error {
			e.run(ctx)
			return ctx.Err()
		})
	}
	return report, group.Wait()
}

func aggregated(ctx context.Context, config *rest.Config, name string) ([]apiregistrationv1.APIService, error) {
	client, err := apiregistration.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	if name != "" {
		apiService, err := client.APIServices().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil, fmt.Errorf("%w (kubectl get apiservices lists the names, each a version and a group)", err)
		}
		if apiService.Spec.Service == nil {
			return nil, fmt.Errorf("%s is served by kube-apiserver itself: name an APIService that has a Service", name)
		}
		return []apiregistrationv1.APIService{*apiService}, nil
	}
	list, err := client.APIServices().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	var all []apiregistrationv1.APIService
	for _, apiService := range list.Items {
		if apiService.Spec.Service != nil {
			all = append(all, apiService)
		}
	}
	return all, nil
}

func (e *serverDiagnoser) run(ctx context.Context) {
	// The first phase talks to the server, which may be slow.
	serverCtx, cancel := context.WithTimeout(ctx, e.checks.Timeout()+extraTime)
	defer cancel()
	var backend *backend
	var wg sync.WaitGroup
	wg.Go(func() { backend = e.readBackend(serverCtx) })
	e.checkAPIServices()
	e.runChecks(serverCtx)
	wg.Wait()
	e.checkConnections(ctx, backend)

	// The second asks only the host.
	hostCtx, cancel := context.WithTimeout(ctx, e.checks.Timeout()+extraTime)
	defer cancel()
	symptoms := e.checkBackend(hostCtx, backend)
	e.checkAccount(hostCtx, backend)
	e.checkAuthentication(hostCtx, backend)
	e.checkAPIs(hostCtx, symptoms)
	e.checkCallers(hostCtx)
	e.nameNetworkPolicies(hostCtx, backend)
}

// runChecks runs the shared checks on every version of the server.
func (e *serverDiagnoser) runChecks(ctx context.Context) {
	var versions []schema.GroupVersion
	for _, apiService := range e.apiServices {
		versions = append(versions, schema.GroupVersion{Group: apiService.Spec.Group, Version: apiService.Spec.Version})
	}
	reports := e.checks.RunAll(ctx, versions...)
	for _, report := range reports {
		e.results = append(e.results, report.Results...)
	}
	for _, checked := range e.results {
		for _, resource := range checked.Needs {
			checked.Fix = e.hintFor(checked.Fix, need{resource: resource, parameter: true, gets: true})
		}
		e.report.addResult(checked)
	}
	for i, report := range reports {
		if e.checkReplicas(ctx, versions[i], report.Resources) {
			break // every version shows the same replicas
		}
	}
}

// checkConnections tries every replica. With ten attempts for each, it misses one in fewer than 1 of 20,000 runs.
func (e *serverDiagnoser) checkConnections(ctx context.Context, b *backend) {
	const attemptsPerReplica = 10
	if e.passed(checks.Request) {
		ctx, cancel := context.WithTimeout(ctx, e.checks.Timeout()+time.Second)
		defer cancel()
		// A Service without a selector does not show how many replicas it has.
		replicas := min(cmp.Or(b.readyPods(), 2), probedPods)
		spec := e.apiServices[0].Spec
		gv := schema.GroupVersion{Group: spec.Group, Version: spec.Version}
		checked := e.checks.CheckConnections(ctx, gv, attemptsPerReplica*replicas)
		if e.report.find(checked.Reason) == nil || checked.Reason == "" {
			e.report.addResult(checked)
		}
	}
	// The host fetches discovery and OpenAPI by the same path.
	isOnHostPath := func(f Finding) bool { return checks.IsOnHostPath(result.Reason(f.Reason)) }
	if slices.ContainsFunc(e.report.Findings, isOnHostPath) {
		e.report.Findings = slices.DeleteFunc(e.report.Findings, func(f Finding) bool {
			return f.Reason == string(checks.StaleDiscovery) || f.Reason == string(checks.NoOpenAPI)
		})
	}
}

func (e *serverDiagnoser) serves(group string) bool {
	return slices.ContainsFunc(e.apiServices, func(s apiregistrationv1.APIService) bool { return s.Spec.Group == group })
}

// passed reports whether a shared check ran, and passed for every version.
func (e *serverDiagnoser) passed(check string) bool {
	ran := false
	for _, checked := range e.results {
		if checked.Check == check && checked.Outcome != result.Passed {
			return false
		}
		ran = ran || checked.Check == check
	}
	return ran
}
