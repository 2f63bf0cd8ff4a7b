// Package result has the one type in which every check of skewcheck and the doctor reports what it found.
package result

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// An Outcome is the verdict of a check.
type Outcome string

const (
	// Passed means that the server answered as its clients expect.
	Passed Outcome = "Passed"
	// Failed means that real clients fail too.
	Failed Outcome = "Failed"
	// Warning means that something is wrong, and that clients may cope with it.
	Warning Outcome = "Warning"
	// NotChecked means that the check could not be made. The message says why.
	NotChecked Outcome = "NotChecked"
)

// A Reason is a stable identifier for the cause of a failure or a warning.
type Reason string

// A Result is what one check found. docs/skewcheck.md describes its JSON.
type Result struct {
	Check   string  `json:"check"`
	Outcome Outcome `json:"outcome"`
	// Reason and Fix are set for failures and warnings.
	Reason  Reason `json:"reason,omitempty"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
	// ReadinessCheck is the entry of /readyz that fails.
	ReadinessCheck string `json:"readinessCheck,omitempty"`
	// Waived is set for a failure that a waiver accepts.
	Waived bool `json:"waived,omitempty"`

	// Rule and Resource are set by the contract. Resource has the form workerpools.v1.example.com.
	Rule     string `json:"-"`
	Resource string `json:"-"`
	// Needs names resources of the host that the server must be permitted to list and watch.
	Needs []schema.GroupResource `json:"-"`
	// Incomplete marks a check that should have been made and was not, such as for lack of time. The run cannot pass.
	Incomplete bool `json:"-"`
	// TimedOut marks a check that waited in vain. It is not repeated for the remaining resources.
	TimedOut bool `json:"-"`
	// ServerSpecific marks a readiness check that the server itself defines. It may need something like a kubelet.
	ServerSpecific bool `json:"-"`
}

// Pass returns a result whose outcome is Passed.
func Pass(format string, args ...any) Result {
	return Result{Outcome: Passed, Message: fmt.Sprintf(format, args...)}
}

// Fail returns a result whose outcome is Failed.
func Fail(reason Reason, message, fix string) Result {
	return Result{Outcome: Failed, Reason: reason, Message: message, Fix: fix}
}

// Warn returns a result whose outcome is Warning.
func Warn(reason Reason, message, fix string) Result {
	return Result{Outcome: Warning, Reason: reason, Message: message, Fix: fix}
}

// Skip returns the result of a check that cannot be made on this server.
func Skip(message string) Result {
	return Result{Outcome: NotChecked, Message: message}
}

// Abandon returns the result of a check that should have been made.
func Abandon(message string) Result {
	return Result{Outcome: NotChecked, Message: message, Incomplete: true}
}

// For returns r with the name of its check.
func (r Result) For(check string) Result {
	r.Check = check
	return r
}
