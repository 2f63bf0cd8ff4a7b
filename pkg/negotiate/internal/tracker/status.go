package tracker

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/state"
)

// The values of Status.State. Package negotiate documents them.
const (
	Native    = "Native"
	Converted = "Converted"
	Absent    = "Absent"
	Forbidden = "Forbidden"
	Unknown   = "Unknown"
	Off       = "Off"
)

const stoppedReason = "the Negotiator was stopped, and no longer follows kube-apiserver"

// maxWarnings bounds the warnings of one API, which end up in a ServerReplica.
const maxWarnings = 20

// Status describes an API. negotiate.Status documents the fields that it shares.
type Status struct {
	Group, Resource string
	Role            Role
	Scope           Scope
	State           string
	Version         string
	Reason          string
	StaleSince      time.Time
	BlocksWrites    bool
	MissingRule     string
	Warnings        string
	// Replaced is true for a parameter that is read with narrower requests while it is forbidden.
	Replaced bool
	// Unused is true for an API that nothing has asked for.
	Unused bool
	// Pending is true while the API is being listed and nothing but a watch has failed, which is normally brief.
	Pending bool
}

// Statuses returns the status of every negotiated API, and then that of any other with a problem.
func (t *Tracker) Statuses() []Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	var all, parameters []Status
	for _, a := range t.apis {
		switch {
		case !a.listed(a.status):
		case a.Role == Parameter:
			parameters = append(parameters, a.status)
		default:
			all = append(all, a.status)
		}
	}
	return append(all, summarize(parameters)...)
}

func (a *API) listed(s Status) bool {
	if s.Replaced && s.State == Forbidden {
		return false
	}
	return a.Role == Negotiated || s.State != Native || !s.StaleSince.IsZero() || s.Warnings != ""
}

// SetWarnings replaces the API's warnings.
func (a *API) SetWarnings(warnings []string) {
	warnings = slices.Compact(slices.Sorted(slices.Values(warnings)))
	if extra := len(warnings) - maxWarnings; extra > 0 {
		warnings = append(warnings[:maxWarnings], fmt.Sprintf("and %d more about %s", extra, a.Resource))
	}
	a.update(func() { a.warnings = strings.Join(warnings, "\n") })
}

// Ready returns an error until every API has been usable once, and after that only once stopped. If it became unready,
// kube-apiserver would mark the APIService unavailable, which also stops reads and blocks the deletion of every
// namespace in the cluster.
func (t *Tracker) Ready() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stopped() {
		return errors.New(stoppedReason)
	}
	var reasons []string
	for _, a := range t.apis {
		if a.used && a.Role != Parameter && !a.wasUsable && !a.onlyDiscovered() {
			reasons = append(reasons, a.unusable(a.deciding()))
		}
	}
	if len(reasons) == 0 {
		return nil
	}
	return errors.New(strings.Join(reasons, "; "))
}

// onlyDiscovered reports whether the API is served and has no reader, so that there is nothing to load.
func (a *API) onlyDiscovered() bool {
	return len(a.readers) == 0 && a.discovered.Phase == state.Loading && a.Role == Negotiated
}

func (a *API) describe() Status {
	s := a.deciding()
	status := Status{Group: a.Group, Resource: a.Resource, Role: a.Role, Warnings: a.warnings}
	status.Scope = a.Scope
	status.Replaced = a.replaced
	switch {
	case a.mode == ModeOff:
		status.State = Off
		status.Reason = fmt.Sprintf("--%s is off", FlagName(a.Feature))
		return status
	case a.disabled != "" || !a.used:
		status.State = Off
		status.Reason = cmp.Or(a.disabled, "the server does not use it")
		status.Unused = true
		return status
	case a.onlyDiscovered():
		s.Phase = state.Loaded
	}

	status.Version = s.Version
	status.StaleSince = s.Stale().UTC().Truncate(time.Second)
	if a.readers[AdmissionQuery] != nil && a.unusable(s) != "" {
		// Namespaces are fetched one by one while they cannot be listed.
		status.BlocksWrites = a.needed || a.Role != Parameter && a.Resource != "namespaces"
	}
	switch {
	case s.Phase == state.Forbidden:
		status.State = Forbidden
		status.Reason = a.Refusal(s.Version, s.Failure)
		status.MissingRule = formatRule(a.API, a.Scope)
		status.BlocksWrites = status.BlocksWrites && !a.Scope.EachNamespace
		if a.Feature == apis.FlowControl && a.Degrades() && s.Lists == 0 {
			status.Reason += "; until then only the built-in priority levels apply"
		}
	case !s.Usable():
		status.State = Unknown
		status.Reason = notLoaded(s)
		status.Pending = s.Failure == "" || s.Failure == state.WatchEnded
	case s.Phase == state.Absent:
		status.State = Absent
		status.Reason = a.servesNone()
	case s.Version == a.Versions[0]:
		status.State = Native
	default:
		status.State = Converted
		status.Reason = "kube-apiserver does not serve " + a.Versions[0]
	}
	switch {
	case a.tracker.stopped():
		status.StaleSince = cmp.Or(status.StaleSince, a.tracker.stoppedAt.UTC().Truncate(time.Second))
		status.Reason = "stale: " + stoppedReason
	case status.StaleSince.IsZero():
	case !s.MissingSince.IsZero():
		status.Reason = "stale: kube-apiserver no longer serves it, and the cached objects stay in effect for a minute"
	default:
		status.Reason = "stale, and the cached objects stay in effect: " + s.Failure
		status.Pending = s.Failure == state.WatchEnded
	}
	return status
}

func notLoaded(s state.State) string {
	switch {
	case s.Phase == state.Compiling:
		return "the policies are being compiled"
	case s.Failure != "":
		return s.Failure
	case s.Phase == state.Unprobed:
		return "kube-apiserver has not been asked yet"
	}
	return "the first list has not arrived yet"
}

func (a *API) servesNone() string {
	return "kube-apiserver serves none of " + strings.Join(a.Versions, ", ")
}

// unusable says why the server cannot rely on a reader in that state, or is empty if it can.
func (a *API) unusable(s state.State) string {
	switch {
	case a.tracker.stopped() && s.Phase != state.Off:
		return stoppedReason
	case s.Phase == state.Forbidden:
		return a.Refusal(s.Version, s.Failure)
	case !s.Usable():
		return fmt.Sprintf("cannot read %s: %s", a.GroupResource(), notLoaded(s))
	case s.Phase == state.Absent && a.mode == ModeRequired:
		return a.RequiredButAbsent()
	}
	return ""
}

// RequiredButAbsent explains that the API is required and not served.
func (a *API) RequiredButAbsent() string {
	return fmt.Sprintf("--%s is required, but %s of %s: enable the API, or set the flag to auto",
		FlagName(a.Feature), a.servesNone(), a.GroupResource())
}

var refusedUser = regexp.MustCompile(`User "([^"]+)" cannot`)

// Refusal explains a 403 with the given message, and how to fix it.
func (a *API) Refusal(version, message string) string {
	if a.Role == Parameter {
		return a.Scope.Refusal(a.API, message).Error()
	}
	grant := formatGrant(a.API, a.Scope, message)
	return fmt.Sprintf("cannot list and watch %s (kube-apiserver serves %s): %s", a.GroupResource(), version, grant)
}

func formatGrant(api apis.API, scope Scope, message string) string {
	user := "this server's user"
	if match := refusedUser.FindStringSubmatch(message); match != nil {
		user = match[1]
	}
	return fmt.Sprintf("grant %s the rule %s", user, formatRule(api, scope))
}

// formatRule returns the permission that the objects need, as YAML that can be pasted into a Role or ClusterRole.
func formatRule(api apis.API, scope Scope) string {
	verbs := api.Rule().Verbs
	if scope.Name != "" || api.Group == "" && api.Resource == "namespaces" {
		verbs = append([]string{"get"}, verbs...) // Upstream's plugins get an object that is not in their cache.
	}
	var names string
	if scope.Name != "" {
		names = fmt.Sprintf("resourceNames: ['%s'], ", strings.ReplaceAll(scope.Name, "'", "''"))
	}
	const format = "{apiGroups: ['%s'], resources: [%s], %sverbs: [%s]}"
	return fmt.Sprintf(format, api.Group, api.Resource, names, strings.Join(verbs, ", "))
}
