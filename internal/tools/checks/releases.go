package checks

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// The minor releases of k8s.io/apiserver that requirements describes. Later ones are taken to be like the newest.
const (
	oldestRelease = 20
	newestRelease = 37
)

// A feature of k8s.io/apiserver runs an informer on each of its resources, at one version, and is not ready until
// they have synced.
type feature struct {
	name  string
	group string
	kinds []string
	// plugin is the admission plugin, if the feature is one.
	plugin string
}

var (
	flowControl = &feature{
		name:  "flowcontrol",
		group: "flowcontrol.apiserver.k8s.io",
		kinds: []string{"FlowSchema", "PriorityLevelConfiguration"},
	}
	validatingPolicies = &feature{
		name:   "validatingadmissionpolicies",
		group:  "admissionregistration.k8s.io",
		kinds:  []string{"ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"},
		plugin: "ValidatingAdmissionPolicy",
	}
	mutatingPolicies = &feature{
		name:   "mutatingadmissionpolicies",
		group:  "admissionregistration.k8s.io",
		kinds:  []string{"MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"},
		plugin: "MutatingAdmissionPolicy",
	}
	features = []*feature{flowControl, validatingPolicies, mutatingPolicies}
)

func (f *feature) resources() []schema.GroupResource {
	var resources []schema.GroupResource
	for _, kind := range f.kinds {
		resource := guessResource(schema.GroupVersionKind{Group: f.group, Kind: kind})
		resources = append(resources, resource.GroupResource())
	}
	return resources
}

// A requirement is the version of a feature's API that a range of releases waits for, with default feature gates.
// The first release of the range is also the first Kubernetes minor that serves the version.
type requirement struct {
	*feature
	version     string
	first, last int
	// removedIn is the first Kubernetes minor that no longer serves the version, or zero.
	removedIn int
}

var requirements = []requirement{
	{flowControl, "v1beta1", 20, 22, 26},
	{flowControl, "v1beta2", 23, 25, 29},
	{flowControl, "v1beta3", 26, 28, 32},
	{flowControl, "v1", 29, newestRelease, 0},
	{validatingPolicies, "v1", 30, newestRelease, 0},
	{mutatingPolicies, "v1", 36, newestRelease, 0},
}

func (r requirement) resource() schema.GroupVersionResource {
	return r.resources()[0].WithVersion(r.version)
}

func (r requirement) includes(release int) bool {
	return r.first <= release && min(release, newestRelease) <= r.last
}

func releaseRange(first, last int) string {
	switch last {
	case newestRelease:
		return fmt.Sprintf("v0.%d or later", first)
	case first:
		return fmt.Sprintf("v0.%d", first)
	}
	return fmt.Sprintf("v0.%d to v0.%d", first, last)
}

// featureOf returns nil for a resource that k8s.io/apiserver does not ask for.
func featureOf(resource schema.GroupResource) *feature {
	for _, f := range features {
		if slices.Contains(f.resources(), resource) {
			return f
		}
	}
	return nil
}

// nameOf returns the name of a resource's feature, if it has one.
func nameOf(resource schema.GroupResource) string {
	if f := featureOf(resource); f != nil {
		return f.name
	}
	return resource.String()
}

// requirementOf returns the zero value for a version that no release waits for.
func requirementOf(resource schema.GroupVersionResource) requirement {
	for _, r := range requirements {
		if r.version == resource.Version && r.feature == featureOf(resource.GroupResource()) {
			return r
		}
	}
	return requirement{}
}

// flagsToDisable returns the flags that switch off the features that wait for these resources.
func flagsToDisable(resources []schema.GroupVersionResource) []string {
	var flags, plugins []string
	for _, resource := range resources {
		switch f := featureOf(resource.GroupResource()); {
		case f == nil:
		case f.plugin != "":
			plugins = append(plugins, f.plugin)
		case resource.Version == "v1":
			flags = append(flags, "--enable-priority-and-fairness=false")
		default:
			flags = append(flags, "--feature-gates=APIPriorityAndFairness=false")
		}
	}
	if len(plugins) > 0 {
		flags = append(flags, "--disable-admission-plugins="+strings.Join(slices.Compact(plugins), ","))
	}
	return slices.Compact(flags)
}

// unmet returns the requirements that the host does not meet.
func (c *Client) unmet(ctx context.Context) ([]requirement, error) {
	var unmet []requirement
	for _, r := range requirements {
		served, err := c.Served(ctx, r.resource().GroupResource())
		if err != nil {
			return nil, err
		}
		if !slices.Contains(served, r.version) {
			unmet = append(unmet, r)
		}
	}
	return unmet, nil
}

// versionFix describes the ways to run a server that waits for these resources on this host. It suggests no release
// of k8s.io/apiserver before oldest.
func (c *Client) versionFix(ctx context.Context, oldest int, resources ...schema.GroupVersionResource) string {
	flags := flagsToDisable(resources)
	if len(flags) == 0 {
		return "Run a release of the server that uses a version which this host serves."
	}
	fix := c.Program.startWith(flags)
	if unmet, err := c.unmet(ctx); err == nil {
		var working []int
		for release := oldest; release <= newestRelease; release++ {
			if !slices.ContainsFunc(unmet, func(r requirement) bool { return r.includes(release) }) {
				working = append(working, release)
			}
		}
		if len(working) > 0 {
			fix += ", or rebuild it on k8s.io/apiserver " + releaseRange(working[0], working[len(working)-1])
		}
	}
	return fix + ". With skewsafe's pkg/negotiate, one build runs on every host. This is not an RBAC problem."
}

// NotServed describes the failure of a server that needs resources at versions that the host does not serve.
func (c *Client) NotServed(ctx context.Context, resources ...schema.GroupVersionResource) result.Result {
	var needs []string
	for _, resource := range resources {
		name := nameOf(resource.GroupResource())
		need := fmt.Sprintf("needs %s %s, and this host does not serve it", name, resource.Version)
		if served, _ := c.Served(ctx, resource.GroupResource()); len(served) > 0 {
			need = fmt.Sprintf("needs %s %s, and this host serves %s", name, resource.Version, served[0])
		}
		if !slices.Contains(needs, need) {
			needs = append(needs, need)
		}
	}
	fix := c.versionFix(ctx, oldestRelease, resources...)
	finding := result.Fail(VersionNotServed, "the server "+strings.Join(needs, "; it "), fix)
	finding.Check = Readiness
	return finding
}

// maybeNotServed is NotServed for a server whose release is unknown.
func (c *Client) maybeNotServed(ctx context.Context, candidates []requirement) result.Result {
	var texts []string
	var resources []schema.GroupVersionResource
	for _, r := range candidates {
		served, _ := c.Served(ctx, r.resource().GroupResource()) // unmet has read the same
		best := cmp.Or(cmp.Or(served...), "not served")
		texts = append(texts, fmt.Sprintf("%s of %s (%s), for k8s.io/apiserver %s",
			r.version, r.resource().Resource, best, releaseRange(r.first, r.last)))
		resources = append(resources, r.resource())
	}
	message := "the server waits for an API, and does not show which. These are the candidates, each with the " +
		"served version in parentheses: " + strings.Join(texts, "; ")
	fix := `Its log names the API after "failed to list". ` + c.versionFix(ctx, oldestRelease, resources...)
	return result.Fail(VersionNotServed, message, fix)
}
