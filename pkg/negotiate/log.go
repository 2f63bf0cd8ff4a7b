package negotiate

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/tracker"
)

// changeLog logs and counts changes of status. It skips transient states, and changes that affect only the text of a
// failure. The tracker's lock protects it.
type changeLog map[loggedAPI]loggedState

type loggedAPI struct {
	resource schema.GroupResource
	role     tracker.Role
	scope    tracker.Scope
}

type loggedState struct {
	state, version string
	stale          bool
}

func (l changeLog) record(old, s tracker.Status) {
	api := loggedAPI{resource: schema.GroupResource{Group: s.Group, Resource: s.Resource}, role: s.Role, scope: s.Scope}
	name := api.resource.String()
	known := strings.Split(old.Warnings, "\n")
	for warning := range strings.SplitSeq(s.Warnings, "\n") {
		if warning != "" && !slices.Contains(known, warning) {
			klog.InfoS("Warning about admission", "api", name, "warning", warning)
		}
	}
	if s.Unused || s.Pending || s.Replaced && s.State == tracker.Forbidden {
		return
	}

	last, logged := l[api]
	current := loggedState{state: s.State, version: s.Version, stale: !s.StaleSince.IsZero()}
	l[api] = current
	switch {
	case current == last:
	case current.state != last.state || current.version != last.version:
		if logged || s.Role == tracker.Negotiated || s.State != tracker.Native {
			countChange(s)
			logState(name, s)
		}
	case current.stale:
		klog.ErrorS(nil, "Host API is stale", "api", name, "reason", s.Reason)
	default:
		klog.InfoS("Host API is up to date again", "api", name)
	}
}

func logState(api string, s tracker.Status) {
	switch {
	case s.State == tracker.Forbidden || s.State == tracker.Unknown:
		klog.ErrorS(nil, "Cannot read host API", "api", api, "state", s.State, "version", s.Version, "reason", s.Reason)
	case s.State == tracker.Absent && s.Resource == "flowschemas":
		// Unlike the policy APIs, this one is on by default in every release.
		klog.Warningf("Host API %s is Absent (%s): only the built-in priority levels apply", api, s.Reason)
	default:
		klog.InfoS("Negotiated host API", "api", api, "state", s.State, "version", s.Version, "reason", s.Reason)
	}
}
