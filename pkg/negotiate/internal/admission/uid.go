package admission

import (
	"context"
	"errors"
	"strings"
	"sync"

	admissionreview "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
)

var errNoUID = errors.New("the result depends on request.userInfo.uid, and kube-apiserver does not pass UIDs to " +
	"this server: start kube-apiserver (1.33 or later) with --requestheader-uid-headers=X-Remote-Uid, " +
	"or make the policy read request.userInfo.username")

// lacksUID reports whether the user may have a UID that did not reach the server. If UIDs are passed in a header, a
// user without one, such as that of a client certificate, has none on kube-apiserver either.
func (s Server) lacksUID(a admission.Attributes) bool {
	if user := a.GetUserInfo(); user != nil && user.GetUID() != "" {
		return false
	}
	headers := s.Config.Authentication.RequestHeaderConfig
	return headers == nil || headers.UIDHeaders == nil || len(headers.UIDHeaders.Value()) == 0
}

// uidProbe finds out which results depend on a UID that the server lacks. It evaluates an expression a second time,
// with an error as the value of request.userInfo.uid. CEL's operators discard an error that cannot change the result.
//
// This file names no type of cel-go, whose import path differs between releases of k8s.io/apiserver.
type uidProbe struct {
	compiler *cel.CompositedCompiler
	// expressions has those that can reach the variable request, by their index among the results.
	expressions map[int]cel.CompilationResult
}

// start returns the context for upstream's evaluation, and a function that tests each of its results afterwards.
func (p uidProbe) start(
	ctx context.Context, request *admissionreview.AdmissionRequest,
) (_ context.Context, dependsOnUID func(index int, result cel.EvaluationResult) bool) {
	composition := p.compiler.CreateContext(ctx)
	if len(p.expressions) == 0 || !getWriteState(ctx).lacksUID {
		return composition, func(int, cel.EvaluationResult) bool { return false }
	}
	recorder := newInputRecorder(composition, composition.Variables)
	getInputs := sync.OnceValue(func() map[string]any { return p.newInputs(ctx, recorder.inputs, request) })
	return recorder, func(index int, result cel.EvaluationResult) bool {
		program := p.expressions[index].Program
		if program == nil {
			return false
		}
		value, _, err := program.ContextEval(ctx, getInputs())
		switch {
		case result.Error != nil:
			return err == nil || !strings.Contains(result.Error.Error(), err.Error())
		case err != nil:
			return true
		}
		return isFalse(result) != isFalse(cel.EvaluationResult{EvalResult: value})
	}
}

func isFalse(result cel.EvaluationResult) bool {
	return result.EvalResult != nil && result.EvalResult.Value() == false
}

// userInfo is a named type because CEL then converts each value that it selects, even for has(). It indexes a plain
// map directly, and would wrap the error in an optional, which compares as an ordinary value.
type userInfo map[string]any

// newInputs returns upstream's inputs, except that the UID has a value which CEL converts to an error.
func (p uidProbe) newInputs(
	ctx context.Context, upstream activation, request *admissionreview.AdmissionRequest,
) map[string]any {
	inputs := map[string]any{}
	for _, name := range []string{
		cel.ObjectVarName, cel.OldObjectVarName, cel.ParamsVarName, cel.NamespaceVarName,
		cel.AuthorizerVarName, cel.RequestResourceAuthorizerVarName,
	} {
		if value, found := upstream.ResolveName(name); found {
			inputs[name] = value
		}
	}
	// If the conversion fails, so does every use of request, and the failurePolicy applies.
	fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(request)
	if user, ok := fields["userInfo"].(map[string]any); ok {
		user["uid"] = struct{}{}
		fields["userInfo"] = userInfo(user)
	}
	inputs[cel.RequestVarName] = fields
	inputs[cel.VariableVarName] = p.compiler.CreateContext(ctx).Variables(inputs)
	return inputs
}

// activation holds the inputs of an evaluation.
type activation interface {
	ResolveName(name string) (any, bool)
}

// inputRecorder is a cel.CompositionContext that keeps the inputs which upstream passes to it. Value is ref.Val.
type inputRecorder[Value any] struct {
	cel.CompositionContext
	variables func(any) Value
	inputs    activation
}

func newInputRecorder[Value any](ctx cel.CompositionContext, variables func(any) Value) *inputRecorder[Value] {
	return &inputRecorder[Value]{CompositionContext: ctx, variables: variables}
}

func (r *inputRecorder[Value]) Variables(inputs any) Value {
	r.inputs = inputs.(activation)
	return r.variables(inputs)
}
