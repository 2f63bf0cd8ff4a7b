package admission

import (
	"errors"
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	"k8s.io/apiserver/pkg/cel/environment"
)

// compilation turns one policy into the evaluator that upstream's dispatcher runs. It connects upstream's parts as
// upstream's plugins do, and puts the policy's guard between them.
type compilation struct {
	compiler *cel.CompositedCompiler
	declared cel.OptionalVariableDeclarations
	guard    *guard

	variablesNameRequest bool
}

// newCompiler depends on no input, so like the constructors that it calls, it panics only for a programming error.
func newCompiler() *cel.CompositedCompiler {
	compiler, err := cel.NewCompositedCompiler(environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()))
	utilruntime.Must(err)
	return compiler
}

// sharedCompiler serves every policy without variables, because a compiler costs far more than a typical policy.
var sharedCompiler = sync.OnceValue(newCompiler)

func newCompilation(g *guard, paramKind *admissionv1.ParamKind, variables []admissionv1.Variable) *compilation {
	getCompiler := sharedCompiler
	if len(variables) > 0 {
		getCompiler = newCompiler
	}
	c := &compilation{
		compiler: getCompiler(),
		declared: cel.OptionalVariableDeclarations{HasParams: paramKind != nil, HasAuthorizer: true},
		guard:    g,
	}
	for _, variable := range variables {
		named := &validating.Variable{Name: variable.Name, Expression: variable.Expression}
		c.recordFailure(c.compiler.CompileAndStoreVariable(named, c.declared, environment.StoredExpressions))
		c.variablesNameRequest = c.variablesNameRequest || namesRequest(named)
	}
	return c
}

func (c *compilation) recordFailure(result cel.CompilationResult) {
	if result.Error != nil {
		c.guard.compileErr = errors.Join(c.guard.compileErr, result.Error)
	}
}

// compile compiles expressions on which a decision depends.
func (c *compilation) compile(
	declared cel.OptionalVariableDeclarations, expressions ...cel.ExpressionAccessor,
) ([]cel.CompilationResult, uidProbe) {
	var results []cel.CompilationResult
	probe := uidProbe{compiler: c.compiler, expressions: map[int]cel.CompilationResult{}}
	for i, expression := range expressions {
		result := c.compiler.CompileCELExpression(expression, declared, environment.StoredExpressions)
		c.recordFailure(result)
		results = append(results, result)
		if c.variablesNameRequest || namesRequest(expression) {
			probe.expressions[i] = result
		}
	}
	return results, probe
}

// namesRequest only saves work: CEL has no way to read a variable without its name.
func namesRequest(expression cel.ExpressionAccessor) bool {
	return strings.Contains(expression.GetExpression(), cel.RequestVarName)
}

func (c *compilation) conditions(expressions []cel.ExpressionAccessor, review reviewFunc) cel.ConditionEvaluator {
	results, probe := c.compile(c.declared, expressions...)
	return guardedConditions{ConditionEvaluator: cel.NewCondition(results), probe: probe, review: review}
}

// matcher returns every error, so that the guard sees it. Its caller applies the policy's own failurePolicy.
func (c *compilation) matcher(policy string, conditions []admissionv1.MatchCondition) matchconditions.Matcher {
	var expressions []cel.ExpressionAccessor
	for _, condition := range conditions {
		expressions = append(expressions, new(matchconditions.MatchCondition(condition)))
	}
	compiled := c.conditions(expressions, c.guard.reviewMatch)
	matcher := matchconditions.NewMatcher(compiled, new(admissionv1.Fail), "policy", "validate", policy)
	return guardMatcher(c.guard, matcher.Match)
}

func compileValidating(policy *validating.Policy, g *guard) validating.Validator {
	spec := &policy.Spec
	c := newCompilation(g, spec.ParamKind, spec.Variables)
	var matcher matchconditions.Matcher
	if len(spec.MatchConditions) > 0 || spec.ParamKind != nil {
		matcher = c.matcher(policy.Name, spec.MatchConditions)
	}

	var validations, annotations []cel.ExpressionAccessor
	messages := make([]cel.ExpressionAccessor, len(spec.Validations))
	for i, v := range spec.Validations {
		validations = append(validations,
			&validating.ValidationCondition{Expression: v.Expression, Message: v.Message, Reason: v.Reason})
		if v.MessageExpression != "" {
			messages[i] = &validating.MessageExpressionCondition{MessageExpression: v.MessageExpression}
		}
	}
	for _, annotation := range spec.AuditAnnotations {
		annotations = append(annotations,
			&validating.AuditAnnotationCondition{Key: annotation.Key, ValueExpression: annotation.ValueExpression})
	}
	withoutAuthorizer := cel.OptionalVariableDeclarations{HasParams: c.declared.HasParams}
	return validating.NewValidator(
		c.conditions(validations, g.reviewValidations),
		matcher,
		c.conditions(annotations, g.reviewAnnotations),
		c.compiler.CompileCondition(messages, withoutAuthorizer, environment.StoredExpressions),
		spec.FailurePolicy,
		nil,
	)
}

func compileMutating(policy *mutating.Policy, g *guard) mutating.PolicyEvaluator {
	spec := &policy.Spec
	c := newCompilation(g, spec.ParamKind, spec.Variables)
	g.mutates = true
	evaluator := mutating.PolicyEvaluator{
		Matcher:            c.matcher(policy.Name, spec.MatchConditions),
		CompositedCompiler: c.compiler,
	}
	for _, mutation := range spec.Mutations {
		var patcher patch.Patcher
		switch {
		case mutation.PatchType == admissionv1.PatchTypeJSONPatch && mutation.JSONPatch != nil:
			expression := &patch.JSONPatchCondition{Expression: mutation.JSONPatch.Expression}
			patcher = patch.NewJSONPatcher(c.mutation(expression))
		case mutation.PatchType == admissionv1.PatchTypeApplyConfiguration && mutation.ApplyConfiguration != nil:
			expression := &patch.ApplyConfigurationCondition{Expression: mutation.ApplyConfiguration.Expression}
			patcher = patch.NewApplyConfigurationPatcher(c.mutation(expression))
		default:
			// This identifier does not compile, so the policy fails as it does with a function of a later release.
			unknown := &patch.JSONPatchCondition{Expression: "unknownPatchType_" + string(mutation.PatchType)}
			patcher = patch.NewJSONPatcher(c.mutation(unknown))
		}
		evaluator.Mutators = append(evaluator.Mutators, patcher)
	}
	return evaluator
}

func (c *compilation) mutation(expression cel.ExpressionAccessor) cel.MutatingEvaluator {
	declared := c.declared
	declared.HasPatchTypes = true
	results, probe := c.compile(declared, expression)
	return guardedMutation{MutatingEvaluator: cel.NewMutatingEvaluator(results[0]), probe: probe, guard: c.guard}
}
