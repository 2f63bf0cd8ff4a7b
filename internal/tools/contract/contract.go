// Package contract tests whether a resource behaves as Kubernetes clients expect, by writing real objects. The
// reference is a custom resource: for each verb that discovery advertises, each option must work as it does there.
//
// A difference fails if it makes a client lose data, act on stale data or hang. A harmless difference is a warning,
// and what the API conventions leave optional passes. The checks vary only metadata, so any valid object serves.
//
// Unless the cluster is disposable, a faulty server must not be led to harm other objects. So every write names one
// object, and that name contains a random token.
package contract

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// parallelResources is how many resources are checked at a time. The rules of one resource run one after another.
const parallelResources = 10

// Options describe one run.
type Options struct {
	// Config is for the kube-apiserver.
	Config *rest.Config
	// APIs are the resources to check, with the preferred version of each group first.
	APIs []metav1.APIResourceList
	// Examples are valid objects. A resource without one is tried with an object that has only a name.
	Examples []*unstructured.Unstructured
	// ChangeTimeout is how long a change may take to show. A request may take twice as long.
	ChangeTimeout time.Duration
	// Disposable means that the cluster ends after the run. Collections are then deleted, and nothing is cleaned up.
	Disposable bool
	// Restart restarts the server, and returns when it serves again. It may be nil.
	Restart func() error
	// Logf shows progress. It is called concurrently.
	Logf func(format string, args ...any)
}

// A run holds what all resources share.
type run struct {
	Options
	*sandbox
	ruleRunCount atomic.Int64
}

// Run checks every rule that applies. The error is about preparing or cleaning the cluster, and may come with results.
// The cleanup goes on after ctx has ended.
func Run(ctx context.Context, o Options) ([]result.Result, error) {
	return runRules(ctx, o, allRules())
}

func runRules(ctx context.Context, o Options, rules []rule) (results []result.Result, err error) {
	r := &run{Options: o}
	if r.sandbox, err = newSandbox(o.Config, 2*o.ChangeTimeout); err != nil {
		return nil, err
	}
	resources := r.chooseSubjects()
	subjects := slices.Concat(resources...)
	if slices.ContainsFunc(subjects, (*subject).writable) {
		if !o.Disposable {
			defer func() { err = errors.Join(err, r.cleanUp(ctx, subjects)) }()
		}
		if err := r.prepare(ctx, subjects); err != nil {
			return nil, err
		}
	}

	// The versions of a resource share its objects, so they take turns.
	inParallel(resources, func(versions []*subject) {
		for _, s := range versions {
			s.check(ctx, rules)
		}
	})
	r.checkRestart(subjects)
	for _, s := range subjects {
		results = append(results, s.results...)
	}
	return results, nil
}

// checkRestart restarts the server once for all the rule runs that wait for it.
func (r *run) checkRestart(subjects []*subject) {
	waiting := slices.DeleteFunc(slices.Clone(subjects), func(s *subject) bool { return s.suspended == nil })
	if len(waiting) == 0 {
		return
	}
	r.Logf("restarting the server")
	err := r.Restart()
	inParallel(waiting, func(s *subject) {
		t := s.suspended
		s.results = append(s.results, t.attempt(func(t *ruleRun) {
			if err != nil {
				t.abandon("the server did not serve again after a restart: %v", err)
			}
			t.afterRestart()
		}))
	})
}

func inParallel[T any](items []T, f func(T)) {
	var group errgroup.Group
	group.SetLimit(parallelResources)
	for _, item := range items {
		group.Go(func() error {
			f(item)
			return nil
		})
	}
	_ = group.Wait() // no function returns an error
}

// check runs the rules that apply to the subject, in order.
func (s *subject) check(ctx context.Context, rules []rule) {
	for _, r := range rules {
		if !s.applies(r) {
			continue
		}
		t := s.newRuleRun(ctx, r)
		ruleResult := t.attempt(func(t *ruleRun) {
			t.requireNeeds()
			r.run(t)
		})
		if t.afterRestart != nil {
			s.suspended = t
			continue
		}
		s.results = append(s.results, ruleResult)
		t.deleteTestObjects()
	}
	count := map[result.Outcome]int{}
	for _, ruleResult := range s.results {
		count[ruleResult.Outcome]++
	}
	if len(s.results) > 0 && ctx.Err() == nil {
		s.Logf("%s: %d rules passed, %d failed, %d warned, %d not checked",
			s, count[result.Passed], count[result.Failed], count[result.Warning], count[result.NotChecked])
	}
}
