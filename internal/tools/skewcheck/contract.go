package skewcheck

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/skewsafe/skewsafe/internal/tools/checks"
	"github.com/skewsafe/skewsafe/internal/tools/contract"
	"github.com/skewsafe/skewsafe/internal/tools/harness"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// contractCheck is the name of the check that writes real objects. The reason of a finding is its rule.
const contractCheck = "contract"

// checkContract completes the options. Its error is about the cluster, and says nothing of the server.
func (c *checker) checkContract(ctx context.Context, t harness.T, r *hostReport, o contract.Options) error {
	if len(o.APIs) == 0 {
		return nil
	}
	if unused := unusedExamples(c.examples, o.APIs); len(unused) > 0 {
		r.abandon("--objects has "+strings.Join(unused, ", ")+", which the server does not serve", contractCheck)
	}
	t.Logf("%s: checking the contract with real objects", r.Host)
	o.Examples = c.examples
	o.Logf = func(format string, args ...any) { t.Logf("%s: %s", r.Host, fmt.Sprintf(format, args...)) }
	results, err := contract.Run(ctx, o)
	r.addContract(results)
	return err
}

// unusedExamples returns the kinds that were meant for the server, but that it does not serve. Objects of other groups,
// such as a Namespace, are ignored unless there is nothing else.
func unusedExamples(examples []*unstructured.Unstructured, apis []metav1.APIResourceList) []string {
	served := sets.New[schema.GroupVersionKind]()
	groups := sets.New[string]()
	for _, api := range apis {
		for _, resource := range api.APIResources {
			kind := schema.FromAPIVersionAndKind(api.GroupVersion, resource.Kind)
			served.Insert(kind)
			groups.Insert(kind.Group)
		}
	}
	used := sets.New[schema.GroupKind]()
	for _, example := range examples {
		if kind := example.GroupVersionKind(); served.Has(kind) {
			used.Insert(kind.GroupKind())
		}
	}
	unused := sets.New[string]()
	for _, example := range examples {
		kind := example.GroupVersionKind()
		if !used.Has(kind.GroupKind()) && (groups.Has(kind.Group) || used.Len() == 0) {
			unused.Insert(example.GetAPIVersion() + " " + kind.Kind)
		}
	}
	return sets.List(unused)
}

// addContract gives one result for each broken rule, one for each reason not to check, and one for all that holds.
func (r *hostReport) addContract(results []result.Result) {
	type key struct {
		outcome result.Outcome
		text    string
	}
	var keys []key
	groups := map[key][]result.Result{}
	r.Contract = map[string]map[string]result.Outcome{}
	for _, entry := range results {
		if r.Contract[entry.Resource] == nil {
			r.Contract[entry.Resource] = map[string]result.Outcome{}
		}
		r.Contract[entry.Resource][entry.Rule] = entry.Outcome
		k := key{entry.Outcome, entry.Rule}
		if entry.Outcome == result.Passed || entry.Outcome == result.NotChecked {
			k.text = entry.Message
		}
		if groups[k] == nil {
			keys = append(keys, k)
		}
		groups[k] = append(groups[k], entry)
	}
	for _, k := range keys {
		r.Checks = append(r.Checks, summarize(groups[k]))
	}
}

func summarize(group []result.Result) result.Result {
	var rules, resources []string
	for _, member := range group {
		if !slices.Contains(rules, member.Rule) {
			rules = append(rules, member.Rule)
		}
		if !slices.Contains(resources, member.Resource) {
			resources = append(resources, member.Resource)
		}
	}
	first := group[0]
	subject := strings.Join(rules, ", ")
	if len(rules) > 4 {
		subject = fmt.Sprintf("%d rules", len(rules))
	}
	subject += " for " + checks.Abbreviate(resources)
	switch first.Outcome {
	case result.Passed:
		return result.Pass("passed: %s", subject).For(contractCheck)
	case result.NotChecked:
		skipped := result.Skip(subject + ": " + first.Message).For(contractCheck)
		skipped.Incomplete = first.Incomplete
		return skipped
	}
	finding := result.Fail(result.Reason(first.Rule), first.Message, first.Fix).For(contractCheck)
	finding.Outcome = first.Outcome
	if len(resources) > 1 {
		finding.Message += " (also: " + checks.Abbreviate(resources[1:]) + ")"
	}
	return finding
}
