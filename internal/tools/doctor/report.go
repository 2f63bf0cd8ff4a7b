package doctor

import (
	"fmt"
	"slices"

	"github.com/skewsafe/skewsafe/internal/tools/checks"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// The reasons that the doctor adds to those of package checks. Each has an entry in docs/troubleshooting.md.
const (
	caExpiring       result.Reason = "CAExpiring"
	hostAPIForbidden result.Reason = "HostAPIForbidden"
	hostAPIStale     result.Reason = "HostAPIStale"
	hostAPIUnknown   result.Reason = "HostAPIUnknown"
	hostAPIWarning   result.Reason = "HostAPIWarning"
	noAuthReader     result.Reason = "NoAuthReader"
	noCaller         result.Reason = "NoCaller"
	noPods           result.Reason = "NoPods"
	noServiceAccount result.Reason = "NoServiceAccount"
	noTargetPort     result.Reason = "NoTargetPort"
	noTokenReviews   result.Reason = "NoTokenReviews"
	podsNotCreated   result.Reason = "PodsNotCreated"
	restarting       result.Reason = "Restarting"
	rolloutStuck     result.Reason = "RolloutStuck"
	scaledToZero     result.Reason = "ScaledToZero"
	staleEndpoints   result.Reason = "StaleEndpoints"
	unverified       result.Reason = "Unverified"
)

// Severity ranks a finding.
type Severity string

const (
	// OK is a check that passed.
	OK Severity = "OK"
	// Skipped is a check that could not be made, most often because the caller lacks a permission.
	Skipped Severity = "Skipped"
	// Warning is something wrong that may not affect this server's users.
	Warning Severity = "Warning"
	// Problem is something that fails requests, or will at the next restart.
	Problem Severity = "Problem"
)

// A Finding is the outcome of a check.
type Finding struct {
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	// Reason is a stable identifier for scripts. Warnings and problems have one.
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message"`
	// Hint is what to do about it.
	Hint string `json:"hint,omitempty"`
}

// An API is one that aggregated servers commonly ask of their host.
type API struct {
	Group    string `json:"group"`
	Resource string `json:"resource"`
	// Version is the most preferred one that the host serves, and empty if it serves none.
	Version string `json:"version"`
	// Permitted is nil if that is not known.
	Permitted *bool `json:"permitted,omitempty"`
}

// A Server is the diagnosis of one Service, and of the APIServices that point at it.
type Server struct {
	Service        string    `json:"service"`
	APIServices    []string  `json:"apiServices"`
	ServiceAccount string    `json:"serviceAccount,omitempty"`
	APIs           []API     `json:"apis"`
	Findings       []Finding `json:"findings"`
	// MissingRBAC is YAML that grants what the server needs now and lacks.
	MissingRBAC string `json:"missingRBAC,omitempty"`
	// UpgradeRBAC is YAML that grants what the server would need with a newer host or a newer k8s.io/apiserver.
	UpgradeRBAC string `json:"upgradeRBAC,omitempty"`
}

// A Report is the diagnosis of one or more servers.
type Report struct {
	Servers []*Server `json:"servers"`
}

// Count returns the number of findings of a severity.
func (r Report) Count(severity Severity) (n int) {
	for _, server := range r.Servers {
		for _, finding := range server.Findings {
			if finding.Severity == severity {
				n++
			}
		}
	}
	return n
}

func (s *Server) add(finding Finding) {
	if !slices.Contains(s.Findings, finding) {
		s.Findings = append(s.Findings, finding)
	}
}

func (s *Server) pass(check, format string, args ...any) {
	s.add(Finding{Check: check, Severity: OK, Message: fmt.Sprintf(format, args...)})
}

func (s *Server) skip(check string, err error) {
	s.add(Finding{Check: check, Severity: Skipped, Message: err.Error()})
}

func (s *Server) fail(check string, severity Severity, reason result.Reason, message, hint string) {
	s.add(Finding{Check: check, Severity: severity, Reason: string(reason), Message: message, Hint: hint})
}

var severities = map[result.Outcome]Severity{
	result.Passed:     OK,
	result.NotChecked: Skipped,
	result.Warning:    Warning,
	result.Failed:     Problem,
}

func (s *Server) addResult(checked result.Result) {
	if checks.IsOnHostPath(checked.Reason) && s.find(checked.Reason) != nil {
		return // any request may meet that fault
	}
	s.fail(checked.Check, severities[checked.Outcome], checked.Reason, checked.Message, checked.Fix)
}

// find returns the first finding with that reason, or nil.
func (s *Server) find(reason result.Reason) *Finding {
	for i := range s.Findings {
		if s.Findings[i].Reason == string(reason) {
			return &s.Findings[i]
		}
	}
	return nil
}
