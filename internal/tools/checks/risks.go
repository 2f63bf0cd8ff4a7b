package checks

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// UpgradeRisks say what will break a replica that is ready: its next start, or an upgrade of the host.
type UpgradeRisks struct {
	Results []result.Result
	// Forbidden has the APIs of k8s.io/apiserver that the replica's log says it may not read.
	Forbidden []schema.GroupResource
}

// A use is an API version that a replica asks of the host.
type use struct {
	resource schema.GroupVersionResource
	// removedIn is the Kubernetes minor that no longer serves it, or zero.
	removedIn int
	// evidence begins the message.
	evidence string
	// doubtful is set if other evidence does not agree.
	doubtful bool
}

// UpgradeRisks judges a ready replica by its log and its /version. An informer that has synced once counts as synced for
// ever, so /readyz keeps passing when the host removes or forbids its API.
func (c *Client) UpgradeRisks(ctx context.Context, s Symptoms) (UpgradeRisks, error) {
	var risks UpgradeRisks
	if s.negotiates() {
		return risks, nil
	}
	for _, resource := range s.forbidden() {
		if featureOf(resource) != nil || slices.Contains(AdmissionResources(), resource) {
			risks.Forbidden = append(risks.Forbidden, resource)
		}
	}
	for _, u := range s.uses() {
		served, err := c.Served(ctx, u.resource.GroupResource())
		switch {
		case err != nil:
			return UpgradeRisks{}, err
		case !slices.Contains(served, u.resource.Version):
			risks.Results = append(risks.Results, c.removed(ctx, u))
		case u.removedIn != 0:
			risks.Results = append(risks.Results, c.toBeRemoved(ctx, u))
		}
	}
	return risks, nil
}

func (c *Client) removed(ctx context.Context, u use) result.Result {
	finding := c.NotServed(ctx, u.resource)
	finding.Message = u.evidence + finding.Message
	switch {
	case u.doubtful:
		finding.Outcome = result.Warning
		finding.Message += ". Its log shows no such failure, so /version may be the server's own version"
	case featureOf(u.resource.GroupResource()) == nil:
		finding.Outcome = result.Warning // the server may do without it
	default:
		finding.Message += ". It is ready only because it started earlier, and will not be after its next start"
	}
	return finding
}

func (c *Client) toBeRemoved(ctx context.Context, u use) result.Result {
	message := fmt.Sprintf("%sthe server uses %s %s, which Kubernetes 1.%d removes",
		u.evidence, nameOf(u.resource.GroupResource()), u.resource.Version, u.removedIn)
	if featureOf(u.resource.GroupResource()) == nil {
		return result.Warn(RemovedInUpgrade, message, "Before that upgrade, run a release that uses a later version.")
	}
	later := max(oldestRelease, requirementOf(u.resource).last+1)
	return result.Warn(RemovedInUpgrade, message+". After that upgrade, its next start never becomes ready",
		"Fix this before that upgrade. "+c.versionFix(ctx, later, u.resource))
}

// deprecation matches the host's warning, which client-go logs.
var deprecation = regexp.MustCompile(`([\w.-]+/v\w+) (\w+) is deprecated in v1\.\d+\+, unavailable in v1\.(\d+)\+`)

// uses returns what the log and /version show, with one resource for each version of a feature.
func (s Symptoms) uses() []use {
	var uses []use
	add := func(u use) {
		if !slices.ContainsFunc(uses, func(other use) bool {
			return other.resource.Version == u.resource.Version &&
				nameOf(other.resource.GroupResource()) == nameOf(u.resource.GroupResource())
		}) {
			uses = append(uses, u)
		}
	}
	const byLog = "by its log, "
	for _, match := range deprecation.FindAllStringSubmatch(s.Log, -1) {
		minor, _ := strconv.Atoi(match[3])
		kind := schema.FromAPIVersionAndKind(match[1], match[2])
		add(use{resource: guessResource(kind), removedIn: minor, evidence: byLog})
	}
	for _, resource := range s.awaited() {
		add(use{resource: resource, removedIn: requirementOf(resource).removedIn, evidence: byLog})
	}
	release := s.release()
	for _, r := range requirements {
		// A ready server got every API of its release when it started, so only a removal can take one away.
		if r.removedIn != 0 && r.includes(release) && s.mayUseFlowControl() {
			evidence := fmt.Sprintf("/version says 1.%d. On k8s.io/apiserver v0.%[1]d, ", release)
			add(use{resource: r.resource(), removedIn: r.removedIn, evidence: evidence, doubtful: s.Log != ""})
		}
	}
	return uses
}

// mayUseFlowControl is false if /readyz lists its checks, and the one of API Priority and Fairness is not among them.
func (s Symptoms) mayUseFlowControl() bool {
	checks := string(s.Readyz.Body)
	return !strings.Contains(checks, "[+]poststarthook/") || strings.Contains(checks, "/priority-and-fairness-")
}
