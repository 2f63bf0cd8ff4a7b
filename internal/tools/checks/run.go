package checks

import (
	"context"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// maxResources is how many resources of one group version are checked.
const maxResources = 50

// A Report holds the results for one group version. A check that applies to none of its resources has no result.
// If Request did not pass, that is the only result.
type Report struct {
	Resources []metav1.APIResource
	Results   []result.Result
}

// Run makes every check but Readiness and Connections on a group version that has an APIService.
func (c *Client) Run(ctx context.Context, gv schema.GroupVersion) Report {
	return c.RunAll(ctx, gv)[0]
}

// RunAll is Run for the group versions of one server, which share its limit of open requests.
func (c *Client) RunAll(ctx context.Context, gvs ...schema.GroupVersion) []Report {
	server := c.queued()
	reports := make([]Report, len(gvs))
	var wg sync.WaitGroup
	for i, gv := range gvs {
		wg.Go(func() { reports[i] = server.run(ctx, gv) })
	}
	wg.Wait()
	return reports
}

func (c *Client) run(ctx context.Context, gv schema.GroupVersion) Report {
	apiResources, finding := c.checkRequest(ctx, gv)
	report := Report{Resources: apiResources, Results: named(Request, finding)}
	if finding.Outcome != result.Passed {
		return report
	}
	resources, leftOut := c.resourcesToCheck(ctx, gv, apiResources)

	var wg sync.WaitGroup
	var results []*[]result.Result
	start := func(name string, check func() []result.Result) {
		slot := new([]result.Result)
		results = append(results, slot)
		wg.Go(func() { *slot = named(name, check()...) })
	}
	start(Discovery, func() []result.Result { return []result.Result{c.checkDiscovery(ctx, gv, apiResources)} })
	start(OpenAPI, func() []result.Result { return c.checkOpenAPI(ctx, gv, resources) })
	start(User, func() []result.Result { return []result.Result{c.checkUser(ctx, gv)} })
	listed := make(chan struct{})
	start(List, func() []result.Result {
		defer close(listed)
		return slices.Concat(each(ctx, resources, c.lists()), leftOut)
	})
	start(Namespaces, func() []result.Result { return each(ctx, resources, c.namespaceDeletion()) })
	<-listed // the remaining checks use what the lists returned
	start(Watch, func() []result.Result { return each(ctx, resources, c.watches()) })
	start(WatchList, func() []result.Result { return each(ctx, resources, c.watchLists()) })
	start(Controllers, func() []result.Result { return each(ctx, resources, c.controllers()) })
	if !c.SkipDryRunWrites {
		start(Write, func() []result.Result { return c.checkWrites(ctx, writable(resources)) })
	}
	if c.Apply {
		start(Apply, func() []result.Result { return each(ctx, resources, c.applies()) })
	}
	wg.Wait()
	for _, slot := range results {
		report.Results = append(report.Results, *slot...)
	}
	return report
}

// A resource is one that the server lists in discovery.
type resource struct {
	schema.GroupVersionResource
	kind       string
	namespaced bool
	verbs      sets.Set[string]
	// preferred is whether this is the version that controllers use.
	preferred bool
	// page is set by the List check, if the list succeeds.
	page *page
}

// path returns the path of the collection. An empty namespace means all of them.
func (r *resource) path(namespace string) string {
	if namespace == "" || !r.namespaced {
		return path.Join(apiPath(r.GroupVersion()), url.PathEscape(r.Resource))
	}
	return path.Join(apiPath(r.GroupVersion()), "namespaces", url.PathEscape(namespace), url.PathEscape(r.Resource))
}

func (r *resource) pathOf(object *metav1.ObjectMeta) string {
	return path.Join(r.path(object.Namespace), url.PathEscape(object.Name))
}

func (c *Client) resourcesToCheck(
	ctx context.Context, gv schema.GroupVersion, all []metav1.APIResource,
) (resources []*resource, leftOut []result.Result) {
	index, indexErr := c.index(ctx) // the Discovery check reports the error
	for _, r := range all {
		verbs := sets.New(r.Verbs...)
		if strings.Contains(r.Name, "/") || !verbs.Has("list") {
			continue
		}
		resources = append(resources, &resource{
			GroupVersionResource: gv.WithResource(r.Name),
			kind:                 r.Kind,
			namespaced:           r.Namespaced,
			verbs:                verbs,
			preferred:            indexErr != nil || index.preferred(gv.WithResource(r.Name)),
		})
	}
	if len(resources) > maxResources {
		rest := notChecked("%s has %d resources, and only the first %d are checked", gv, len(resources), maxResources)
		return resources[:maxResources], []result.Result{rest}
	}
	return resources, nil
}

// A resourceCheck is a check that is made on each resource.
type resourceCheck struct {
	applies func(*resource) bool
	run     func(context.Context, *resource) result.Result
	// success is the message if all pass. It is followed by the resources.
	success string
}

// each makes a check on the resources to which it applies, and gives one result for each reason.
func each(ctx context.Context, all []*resource, check resourceCheck) []result.Result {
	resources := slices.DeleteFunc(slices.Clone(all), func(r *resource) bool { return !check.applies(r) })
	results := make([]result.Result, len(resources))
	var slow atomic.Bool
	var group errgroup.Group
	group.SetLimit(openPerServer / 2) // a check that hangs leaves room for the others
	for i, r := range resources {
		group.Go(func() error {
			if slow.Load() {
				results[i] = notChecked("%s was skipped, because another resource did not answer", r.path(""))
				results[i].Incomplete = true
				return nil
			}
			results[i] = check.run(ctx, r)
			if results[i].TimedOut {
				slow.Store(true)
			}
			return nil
		})
	}
	_ = group.Wait() // no function returns an error
	return merge(resources, results, check.success)
}

func merge(resources []*resource, results []result.Result, success string) []result.Result {
	var merged []result.Result
	var names [][]string // the resources behind each merged result
	for i, finding := range results {
		at := slices.IndexFunc(merged, func(r result.Result) bool {
			return r.Outcome == finding.Outcome && r.Reason == finding.Reason
		})
		if at < 0 {
			merged = append(merged, finding)
			names = append(names, []string{resources[i].Resource})
			continue
		}
		names[at] = append(names[at], resources[i].Resource)
		merged[at].Incomplete = merged[at].Incomplete || finding.Incomplete
		merged[at].Needs = append(merged[at].Needs, finding.Needs...)
	}
	for i := range merged {
		switch {
		case merged[i].Outcome == result.Passed:
			merged[i].Message = fmt.Sprintf("%s: %s in %s", success, Abbreviate(names[i]), resources[0].GroupVersion())
		case len(names[i]) > 1:
			merged[i].Message += fmt.Sprintf(" (also: %s)", Abbreviate(names[i][1:]))
		}
	}
	if len(merged) > 1 {
		// A check passes only if it passes for every resource.
		return slices.DeleteFunc(merged, func(r result.Result) bool { return r.Outcome == result.Passed })
	}
	return merged
}

// Abbreviate joins the first few names, and counts the rest.
func Abbreviate(names []string) string {
	const shown = 5
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
