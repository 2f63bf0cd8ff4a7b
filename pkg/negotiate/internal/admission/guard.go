package admission

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	admissionreview "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	"k8s.io/apiserver/pkg/warning"
)

// guard handles the failures of one policy that kube-apiserver would not have: an unreadable parameter, a missing UID,
// and an expression that does not compile. The policy's failurePolicy applies to each. If that lets a write pass, the
// guard tells the client.
type guard struct {
	// subject is the policy's kind and name.
	subject        string
	mutates        bool
	ignoresFailure bool
	compileErr     error
	// enforced is true while some binding denies or mutates, and does not only warn or audit.
	enforced atomic.Bool
}

// writeState is what the guards share during one dispatch, which evaluates one policy at a time.
type writeState struct {
	start    time.Time
	lacksUID bool
	// unavailable says why the write cannot be judged yet, or is empty.
	unavailable string
	// uncertainMatch is the guard of the current policy, if its matchConditions hold only for some UIDs.
	uncertainMatch *guard
}

type writeStateKey struct{}

func getWriteState(ctx context.Context) *writeState { return ctx.Value(writeStateKey{}).(*writeState) }

// report is given each error of an evaluation. It leaves out those that kube-apiserver would have too.
func (g *guard) report(ctx context.Context, err error) {
	if err != nil && (g.compileErr != nil || errors.Is(err, errNoUID)) {
		g.warn(ctx, err)
	}
}

func (g *guard) warn(ctx context.Context, cause error) {
	if g.ignoresFailure && g.enforced.Load() {
		const format = "%s was not enforced, because it failed on this server and its failurePolicy is Ignore: %s"
		warning.AddWarning(ctx, "", fmt.Sprintf(format, g.subject, oneLine(cause)))
	}
}

// oneLine removes the line breaks of a compiler's error. A warning that has any is dropped.
func oneLine(err error) string { return strings.Join(strings.Fields(err.Error()), " ") }

// matchFunc is a matchconditions.Matcher. The authorizer's type differs between releases of k8s.io/apiserver.
type matchFunc[Authorizer any] func(
	context.Context, *admission.VersionedAttributes, runtime.Object, Authorizer,
) matchconditions.MatchResult

func (f matchFunc[Authorizer]) Match(
	ctx context.Context, a *admission.VersionedAttributes, params runtime.Object, authorizer Authorizer,
) matchconditions.MatchResult {
	return f(ctx, a, params, authorizer)
}

// guardMatcher fails a policy whose parameter is unreadable, unless its matchConditions exclude the write without it.
func guardMatcher[Authorizer any](g *guard, match matchFunc[Authorizer]) matchFunc[Authorizer] {
	return func(
		ctx context.Context, a *admission.VersionedAttributes, params runtime.Object, authorizer Authorizer,
	) matchconditions.MatchResult {
		if g.mutates {
			refreshCELValue(a)
		}
		result := match(ctx, a, params, authorizer)
		unreadable, isUnreadable := params.(*unreadableParameter)
		switch excluded := !result.Matches && result.Error == nil; {
		case excluded || !isUnreadable:
			g.report(ctx, result.Error)
			return result
		case !unreadable.enforced:
			return matchconditions.MatchResult{}
		case errors.Is(unreadable.err, errLoading):
			getWriteState(ctx).unavailable = fmt.Sprintf("%s: %v", g.subject, unreadable.err)
			return matchconditions.MatchResult{}
		}
		g.warn(ctx, unreadable.err)
		return matchconditions.MatchResult{Error: unreadable.err}
	}
}

// reviewFunc corrects upstream's results, given the indexes of those that depend on a UID which the server lacks.
type reviewFunc func(ctx context.Context, results []cel.EvaluationResult, dependent []int) []cel.EvaluationResult

// reviewMatch lets the validations run if only the missing UID excludes the write. If they all pass, the UID makes no
// difference.
func (g *guard) reviewMatch(
	ctx context.Context, results []cel.EvaluationResult, dependent []int,
) []cel.EvaluationResult {
	write := getWriteState(ctx)
	write.uncertainMatch = nil
	for i, result := range results {
		if isFalse(result) && !slices.Contains(dependent, i) {
			return results
		}
	}
	if slices.ContainsFunc(results, isFalse) {
		write.uncertainMatch = g
	}
	for _, i := range dependent {
		switch {
		case g.mutates:
			g.reviewDependentMutation(ctx, &results[i])
		case write.uncertainMatch == g:
			results[i].EvalResult = nil
			results[i].Error = nil
		case results[i].Error != nil:
			results[i].Error = errNoUID
		}
	}
	return results
}

// reviewValidations keeps every denial that upstream makes without a UID, so that Ignore cannot undo one.
func (g *guard) reviewValidations(
	ctx context.Context, results []cel.EvaluationResult, dependent []int,
) []cel.EvaluationResult {
	uncertain := getWriteState(ctx).uncertainMatch == g
	for i, result := range results {
		if uncertain && (isFalse(result) || result.Error != nil) || slices.Contains(dependent, i) && !isFalse(result) {
			results[i].Error = errNoUID
		}
		g.report(ctx, results[i].Error)
	}
	return results
}

// reviewAnnotations drops the audit annotations of a policy that upstream would not have matched.
func (g *guard) reviewAnnotations(ctx context.Context, results []cel.EvaluationResult, _ []int) []cel.EvaluationResult {
	if getWriteState(ctx).uncertainMatch == g {
		return nil
	}
	return results
}

// reviewDependentMutation fails a result that decides how the object is mutated, and that depends on the missing UID.
// Under Ignore it keeps upstream's result, because skipping the policy would be laxer.
func (g *guard) reviewDependentMutation(ctx context.Context, result *cel.EvaluationResult) {
	if g.ignoresFailure && result.Error == nil {
		warning.AddWarning(ctx, "", fmt.Sprintf("%s was evaluated as if the user had no UID: %v", g.subject, errNoUID))
		return
	}
	result.EvalResult = nil
	result.Error = errNoUID
}

type guardedConditions struct {
	cel.ConditionEvaluator
	probe  uidProbe
	review reviewFunc
}

func (c guardedConditions) ForInput(
	ctx context.Context, a *admission.VersionedAttributes, request *admissionreview.AdmissionRequest,
	inputs cel.OptionalVariableBindings, namespace *corev1.Namespace, budget int64,
) ([]cel.EvaluationResult, int64, error) {
	evaluationCtx, dependsOnUID := c.probe.start(ctx, request)
	results, left, err := c.ConditionEvaluator.ForInput(evaluationCtx, a, request, inputs, namespace, budget)
	var dependent []int
	for i, result := range results {
		if dependsOnUID(i, result) {
			dependent = append(dependent, i)
		}
	}
	return c.review(ctx, results, dependent), left, err
}

type guardedMutation struct {
	cel.MutatingEvaluator
	probe uidProbe
	guard *guard
}

func (m guardedMutation) ForInput(
	ctx context.Context, a *admission.VersionedAttributes, request *admissionreview.AdmissionRequest,
	inputs cel.OptionalVariableBindings, namespace *corev1.Namespace, budget int64,
) (cel.EvaluationResult, int64, error) {
	evaluationCtx, dependsOnUID := m.probe.start(ctx, request)
	result, left, err := m.MutatingEvaluator.ForInput(evaluationCtx, a, request, inputs, namespace, budget)
	if err == nil && dependsOnUID(0, result) {
		m.guard.reviewDependentMutation(ctx, &result)
	}
	m.guard.report(ctx, result.Error)
	return result, left, err
}

// CompilationErrors is empty, so that a patcher calls ForInput, which returns and reports them.
func (guardedMutation) CompilationErrors() []error { return nil }
