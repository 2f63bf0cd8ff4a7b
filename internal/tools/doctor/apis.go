package doctor

import (
	"cmp"
	"context"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/skewsafe/skewsafe/internal/tools/checks"
	"github.com/skewsafe/skewsafe/internal/tools/result"
	"github.com/skewsafe/skewsafe/pkg/negotiate"
)

const apisCheck = "apis"

// A need is a resource of the host that the server may need to list and watch, judging by its symptoms.
type need struct {
	resource schema.GroupResource
	// parameter is set for the parameters of an admission policy, which have a finding of their own.
	parameter bool
	// namespace and name are set if the server reads only those objects.
	namespace, name string
	// gets is set if the server also gets an object that is too new for its cache.
	gets bool
}

// verbs returns what the server needs for an informer on the resource.
func (n need) verbs() []string {
	if n.gets || n.resource == (schema.GroupResource{Resource: "namespaces"}) {
		return []string{"get", "list", "watch"}
	}
	return []string{"list", "watch"}
}

// dependentAPIs are those that depend on the host's version, and those that admission needs on every host.
func dependentAPIs() []schema.GroupResource {
	var resources []schema.GroupResource
	for _, api := range negotiate.KnownAPIs() {
		resources = append(resources, schema.GroupResource{Group: api.Group, Resource: api.Resource})
	}
	return append(resources, checks.AdmissionResources()...)
}

// checkAPIs fills in the table of dependent APIs. A server need not use any of them, so a missing version or
// permission is a finding only if the server is stuck, or shows that it uses the API.
func (e *serverDiagnoser) checkAPIs(ctx context.Context, symptoms checks.Symptoms) {
	before := len(e.report.Findings)
	disconnected := slices.ContainsFunc(e.report.Findings, func(f Finding) bool {
		return checks.MeansDisconnected(result.Reason(f.Reason))
	})
	switch {
	case disconnected:
	case symptoms.Waiting():
		e.explainWait(ctx, symptoms)
	default:
		e.checkUpgradeRisks(ctx, symptoms)
	}
	e.report.APIs = []API{}
	var forbidden []need
	for _, resource := range dependentAPIs() {
		row, err := e.readAPI(ctx, need{resource: resource})
		if err != nil {
			e.report.skip(apisCheck, err)
			continue
		}
		e.report.APIs = append(e.report.APIs, row)
		if row.Permitted != nil && !*row.Permitted {
			forbidden = append(forbidden, need{resource: resource})
		}
	}
	if e.account.Name == "" {
		return
	}
	missing := e.grantNeeds(ctx)

	// A server that may read both kinds of webhook has admission, and admission gains APIs with new releases.
	hasAdmission := !slices.ContainsFunc(forbidden, func(n need) bool {
		return strings.HasSuffix(n.resource.Resource, "webhookconfigurations")
	})
	if hasAdmission {
		later := slices.DeleteFunc(forbidden, func(n need) bool {
			return n.resource.Group != admissionv1.GroupName || slices.Contains(missing, n)
		})
		e.report.UpgradeRBAC = e.grant("newer-host-apis", later)
	}
	reviewed := !slices.ContainsFunc(e.report.APIs, func(row API) bool { return row.Permitted == nil })
	if len(e.report.Findings) == before && len(missing) == 0 && reviewed && !symptoms.Waiting() {
		e.report.pass(apisCheck, "the server does not wait for an API that kube-apiserver lacks or forbids")
	}
}

func (e *serverDiagnoser) explainWait(ctx context.Context, symptoms checks.Symptoms) {
	wait, err := e.checks.ExplainWait(ctx, symptoms)
	if err != nil {
		e.report.skip(apisCheck, err)
		return
	}
	if checked := wait.NotServed; checked != nil {
		e.report.fail(apisCheck, Problem, checked.Reason, checked.Message, checked.Fix)
	}
	for _, resource := range wait.Resources {
		e.needs = append(e.needs, need{resource: resource})
	}
}

func (e *serverDiagnoser) checkUpgradeRisks(ctx context.Context, symptoms checks.Symptoms) {
	risks, err := e.checks.UpgradeRisks(ctx, symptoms)
	if err != nil {
		e.report.skip(apisCheck, err)
	}
	for _, checked := range risks.Results {
		checked.Check = apisCheck
		e.report.addResult(checked)
	}
	for _, resource := range risks.Forbidden {
		e.needs = append(e.needs, need{resource: resource})
	}
}

func (e *serverDiagnoser) readAPI(ctx context.Context, n need) (API, error) {
	resource := n.resource
	served, err := e.checks.Served(ctx, resource)
	if err != nil {
		return API{}, err
	}
	row := API{Group: resource.Group, Resource: resource.Resource, Version: cmp.Or(served...)}
	if e.account.Name == "" {
		return row, nil
	}
	wanted := access{resource: resource, namespace: n.namespace, name: n.name, verbs: n.verbs()}
	if ok, err := e.permitted(ctx, wanted); err != nil {
		e.report.skip(permissionsCheck, err)
	} else {
		row.Permitted = &ok
	}
	return row, nil
}

// grantNeeds reports the needs that the host serves and forbids. It grants and returns those that the host confirms.
func (e *serverDiagnoser) grantNeeds(ctx context.Context) []need {
	var seen, missing, unreported, unconfirmed []need
	for _, n := range e.needs {
		if slices.Contains(seen, n) {
			continue
		}
		seen = append(seen, n)
		row, err := e.readAPI(ctx, n)
		if err != nil {
			e.report.skip(apisCheck, err)
		}
		if row.Version == "" || row.Permitted == nil || *row.Permitted {
			continue
		}
		if !e.confirm(n) {
			unconfirmed = append(unconfirmed, n)
			continue
		}
		missing = append(missing, n)
		if !n.parameter {
			unreported = append(unreported, n)
		}
	}
	e.report.MissingRBAC += e.grant("host-apis", missing)
	lacks := e.account.String() + " may not read "
	if len(unreported) > 0 {
		e.report.fail(apisCheck, Problem, checks.NotPermitted, lacks+resourceNames(unreported), applyHint)
	}
	if len(unconfirmed) > 0 {
		e.report.fail(apisCheck, Problem, checks.NotPermitted, lacks+resourceNames(unconfirmed), unconfirmedHint)
	}
	return missing
}
