package skewcheck

import (
	"context"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/skewsafe/skewsafe/internal/tools/checks"
	"github.com/skewsafe/skewsafe/internal/tools/contract"
	"github.com/skewsafe/skewsafe/internal/tools/harness"
)

// loadKubeconfig reads only that file. The usual loader would fall back to the environment, or to the cluster in which
// a CI job runs.
func loadKubeconfig(path string) (*rest.Config, error) {
	file, err := clientcmd.LoadFromFile(path)
	if err != nil {
		return nil, err
	}
	if err := clientcmd.ResolveLocalPaths(file); err != nil {
		return nil, err
	}
	return clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
}

// checkCluster checks API groups that are installed in the user's cluster.
func (c *checker) checkCluster(t harness.T, kubeconfig string, groups []string, report *report) {
	began := time.Now()
	config, err := loadKubeconfig(kubeconfig)
	if err != nil {
		t.Fatalf("--kubeconfig: cannot use the current context of %s: %v", kubeconfig, err)
	}
	budget := newBudget(c.timeout, 0)
	config.Timeout = 2 * budget.changeTimeout()
	ctx, cancel := context.WithDeadline(t.Context(), budget.end)
	defer cancel()
	r, groupVersions := discoverCluster(ctx, t, config, groups)

	t.Logf("%s: checking %s at %s", r.Host, strings.Join(groups, ", "), config.Host)
	client, err := checks.New(config)
	harness.Must(t, err)
	client.SkipDryRunWrites = true
	apis := checkGroupVersions(ctx, client, groupVersions, &r)
	options := contract.Options{Config: config, APIs: apis, ChangeTimeout: budget.changeTimeout()}
	err = c.checkContract(ctx, t, &r, options)
	if t.Context().Err() != nil && err != nil {
		t.Logf("%v", err) // the caller reports only the interrupt
	}
	harness.Must(t, t.Context().Err())
	if err != nil {
		r.abandon(err.Error(), contractCheck)
	}
	r.skipRest("this needs skewcheck to start the server. In a cluster, use kubectl skewsafe doctor",
		checks.Readiness, checks.Write, requestsCheck)
	r.skipRest("the server has no resource to which the check applies", apiChecks...)
	r.conclude(c.waivers)
	report.Hosts = append(report.Hosts, r)
	t.Logf("%s: %s in %s", r.Host, r.Outcome, time.Since(began).Round(time.Second))
	harness.Must(t, err)
}

// discoverCluster returns an empty report for the cluster, and the versions of the groups.
func discoverCluster(
	ctx context.Context, t harness.T, config *rest.Config, groups []string,
) (hostReport, []schema.GroupVersion) {
	client, err := discovery.NewDiscoveryClientForConfig(config)
	harness.Must(t, err)
	var served metav1.APIGroupList
	if err := client.RESTClient().Get().AbsPath("/apis").Do(ctx).Into(&served); err != nil {
		t.Fatalf("cannot read the API groups of %s: %v", config.Host, err)
	}
	var groupVersions []schema.GroupVersion
	for _, name := range slices.Compact(slices.Sorted(slices.Values(groups))) {
		i := slices.IndexFunc(served.Groups, func(group metav1.APIGroup) bool { return group.Name == name })
		if i < 0 {
			t.Fatalf("--group: %s has no API group %q. Give the group without a version, as in the GROUP of "+
				"VERSION.GROUP that kubectl get apiservices shows", config.Host, name)
		}
		groupVersions = append(groupVersions, versionsOf(served.Groups[i])...)
	}
	version, err := client.ServerVersion()
	harness.Must(t, err)
	minor := version.Major + "." + strings.TrimSuffix(version.Minor, "+")
	return hostReport{Host: minor, Version: version.GitVersion}, groupVersions
}
