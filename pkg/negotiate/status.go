package negotiate

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/tracker"
)

// State is the outcome of negotiating an API.
type State string

const (
	// Native means that kube-apiserver serves the version that the server asks for.
	Native State = tracker.Native
	// Converted means that kube-apiserver serves another version, which is converted.
	Converted State = tracker.Converted
	// Absent means that kube-apiserver serves no usable version. Informers see no objects.
	Absent State = tracker.Absent
	// Forbidden means that kube-apiserver serves the API and does not let the server read it.
	Forbidden State = tracker.Forbidden
	// Unknown means that the API has not been probed, listed or compiled yet.
	Unknown State = tracker.Unknown
	// Off means that the API is switched off, or that the server does not use it.
	Off State = tracker.Off
)

// Status is what has been negotiated for one API, as /skewz shows it.
type Status struct {
	// Group and Resource name the API.
	Group    string `json:"group"`
	Resource string `json:"resource"`
	// State is the outcome.
	State State `json:"state"`
	// Version is the version in use on kube-apiserver, if any.
	Version string `json:"version,omitempty"`
	// Reason explains the state, or why the cached objects are stale. For Forbidden it includes the RBAC rule to add.
	Reason string `json:"reason,omitempty"`
	// StaleSince is when the server stopped receiving changes, or zero. It still uses what it had loaded by then.
	StaleSince time.Time `json:"staleSince,omitzero"`
	// Parameter is true if the resource is read because an admission policy takes it as its paramKind.
	Parameter bool `json:"parameter,omitempty"`
	// BlocksWrites is true if some or all writes are refused because the resource cannot be read.
	BlocksWrites bool `json:"blocksWrites,omitempty"`
	// MissingRule is the RBAC rule to add, as one line of YAML. It is set if State is Forbidden.
	MissingRule string `json:"missingRule,omitempty"`
	// Namespace is set if the server reads the resource only in that namespace. MissingRule is then for a Role.
	Namespace string `json:"namespace,omitempty"`
	// Warnings has one line for each problem that does not affect State, such as a policy that can never match.
	Warnings string `json:"warnings,omitempty"`
}

// Status returns the current status of every negotiated API, in a fixed order. Namespaces, webhook configurations and
// policy parameters follow, each only while it is unreadable or stale, or has warnings. A resource has a status for
// each namespace and missing rule of its parameters, up to 50 in all.
func (n *Negotiator) Status() []Status {
	var all []Status
	for _, s := range n.tracker.Statuses() {
		all = append(all, Status{
			Group:        s.Group,
			Resource:     s.Resource,
			State:        State(s.State),
			Version:      s.Version,
			Reason:       s.Reason,
			StaleSince:   s.StaleSince,
			Parameter:    s.Role == tracker.Parameter,
			BlocksWrites: s.BlocksWrites,
			MissingRule:  s.MissingRule,
			Namespace:    s.Scope.Namespace,
			Warnings:     s.Warnings,
		})
	}
	return all
}

// Changed returns a channel that is closed when the status next changes. To miss no change, call it before Status.
func (n *Negotiator) Changed() <-chan struct{} { return n.tracker.Changed() }

// skewz is the page /skewz.
type skewz struct {
	APIs     []Status `json:"apis"`
	Warnings []string `json:"warnings,omitempty"`
}

func (n *Negotiator) serveStatus(w http.ResponseWriter, req *http.Request) {
	if req.Method != http.MethodGet && req.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, fmt.Sprintf("%s is read-only", req.URL.Path), http.StatusMethodNotAllowed)
		return
	}
	page := skewz{APIs: n.Status()}
	for _, s := range page.APIs {
		if s.Parameter && s.State == Forbidden {
			page.Warnings = append(page.Warnings, s.Reason)
		}
		if s.Warnings != "" {
			page.Warnings = append(page.Warnings, strings.Split(s.Warnings, "\n")...)
		}
	}
	w.Header().Set("Content-Type", "application/json")
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(page) // An error means that the caller has gone.
}
