package contract

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"runtime"
	"strings"

	"github.com/skewsafe/skewsafe/internal/tools/apiclient"
	"github.com/skewsafe/skewsafe/internal/tools/checks"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// A ruleRun checks one rule on one subject. As with testing.T, the methods that give a verdict end its goroutine.
type ruleRun struct {
	*subject
	ctx  context.Context
	rule rule
	// id is unique, and is part of the name of each of the rule run's objects.
	id string
	// objects holds those that may exist.
	objects []ref
	// afterRestart is the second half of a rule that needs the server to restart.
	afterRestart func()

	result   result.Result
	watchers []*watcher
}

func (s *subject) newRuleRun(ctx context.Context, r rule) *ruleRun {
	return &ruleRun{subject: s, ctx: ctx, rule: r, id: fmt.Sprintf("%s-%d", s.token, s.ruleRunCount.Add(1))}
}

// attempt runs f until it returns or gives a verdict.
func (t *ruleRun) attempt(f func(*ruleRun)) result.Result {
	t.result = result.Result{Rule: t.rule.name, Resource: t.String(), Outcome: result.Passed}
	done := make(chan struct{})
	go func() {
		defer close(done)
		f(t)
	}()
	<-done
	for _, w := range t.watchers {
		w.stop()
	}
	return t.result
}

func (t *ruleRun) end(outcome result.Outcome, message string) {
	t.result.Outcome = outcome
	t.result.Message = message
	runtime.Goexit()
}

// skip ends a rule run that cannot be made on this server.
func (t *ruleRun) skip(format string, args ...any) {
	t.end(result.NotChecked, fmt.Sprintf(format, args...))
}

// abandon ends a rule run that should have been made.
func (t *ruleRun) abandon(format string, args ...any) {
	t.result.Incomplete = true
	t.skip(format, args...)
}

func (t *ruleRun) requireTime() {
	if t.ctx.Err() != nil {
		t.abandon("the time ran out. Raise --timeout")
	}
}

func (t *ruleRun) requireNeeds() {
	for _, name := range t.rule.needs {
		switch need := t.resultOf(name); need.Outcome {
		case result.Passed:
		case result.NotChecked:
			t.result.Incomplete = need.Incomplete
			t.skip("%s", need.Message)
		default:
			t.skip("%s must hold first", name)
		}
	}
	if t.hung != nil {
		t.abandon("%s", t.hung)
	}
}

// find ends the rule run with a finding, which gives the request, both responses and the clients that break.
func (t *ruleRun) find(minor bool, observed, reference string) {
	t.requireTime() // a wait that was cut short proves nothing
	outcome := result.Failed
	if minor {
		outcome = result.Warning
	}
	t.result.Fix = t.rule.fix
	t.end(outcome, fmt.Sprintf("%s. A custom resource %s. %s", observed, reference, t.rule.breaks))
}

// reportMismatch reports a response that breaks the rule. The detail says what else was seen, and may be empty.
func (t *ruleRun) reportMismatch(a response, detail string, args ...any) {
	observed := a.String()
	if detail != "" {
		observed += ", and " + fmt.Sprintf(detail, args...)
	}
	t.find(t.rule.minor, observed, t.rule.reference)
}

// send makes a request. It ends the rule run if there is no response, or one that says nothing about the server.
func (t *ruleRun) send(r request) response {
	t.requireTime()
	ctx := t.ctx
	if r.Method != "" && !t.Disposable {
		ctx = context.WithoutCancel(ctx) // or the write might arrive after the cleanup
	}
	return t.requireResponse(t.do(ctx, r))
}

var (
	unauthorized = regexp.MustCompile(`cannot \w+ resource`)
	// unreachable matches the responses of kube-apiserver itself when it cannot pass a request on.
	unreachable = regexp.MustCompile(`^service unavailable|error trying to reach service`)
)

func (t *ruleRun) requireResponse(a response) response {
	switch {
	case errors.Is(a.Err, apiclient.ErrTimeout):
		t.requireTime()
		t.hung = &a
		t.result.Fix = "Read the server's log at the time of this request. If it is only slow, raise --timeout."
		t.end(result.Failed, fmt.Sprintf("%s timed out after %s. A custom resource answers at once. "+
			"Every client that sends this request hangs.", a.Request, t.client.Timeout()))
	case errors.Is(a.Err, apiclient.ErrTooLarge):
		t.skip("the response to %s is too large to check", a.Request)
	case a.Err != nil, a.Code == http.StatusTooManyRequests, a.Code == http.StatusUnauthorized,
		a.Code == http.StatusForbidden && unauthorized.Match(a.Body),
		a.Code == http.StatusServiceUnavailable && unreachable.Match(a.Body):
		t.requireTime()
		t.abandon("%s", a)
	}
	return a
}

// must ends the rule run unless the request succeeded.
func (t *ruleRun) must(a response) response {
	switch {
	case a.OK():
		return a
	case a.Code == http.StatusForbidden:
		t.skip("a policy forbids a request: %s", a)
	case strings.Contains(a.Status().Message, "no corresponding type for"):
		t.rule.fix = checks.ModelNamesFix
	}
	t.find(t.rule.minor || t.rule.refusable && a.refused(), a.String(), "accepts this request")
	return a
}

// wantCode ends the rule run unless the response has that status code.
func (t *ruleRun) wantCode(a response, code int) {
	if a.Code != code {
		t.reportMismatch(a, "")
	}
}
