package discovery

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
)

// survey puts questions to the kube-apiservers behind one address. Probes that start together share a survey, which
// asks each question once.
type survey struct {
	ctx     context.Context
	client  *http.Client
	host    *url.URL
	started time.Time

	mu        sync.Mutex
	questions map[string]*question // by path
}

// discover asks which resources a group version has.
func (s *survey) discover(gv schema.GroupVersion) *question {
	return s.ask(s.host.JoinPath(apis.GroupVersionPath(gv)), func(resp *http.Response) (sets.Set[string], error) {
		var list metav1.APIResourceList
		if err := apis.Decode(resp, &list); err != nil {
			return nil, fmt.Errorf("discovery of %s: %w", gv, err)
		}
		if list.GroupVersion != gv.String() {
			return nil, fmt.Errorf("discovery of %s: the response is not its resource list", gv)
		}
		resources := sets.New[string]()
		for _, resource := range list.APIResources {
			resources.Insert(resource.Name)
		}
		return resources, nil
	})
}

// list asks whether an API is served at a version by listing it, for a server that may not read discovery.
func (s *survey) list(api apis.API, version string) *question {
	return s.ask(shortList(s.host, api, version), func(resp *http.Response) (sets.Set[string], error) {
		return sets.New(api.Resource), apis.Decode(resp, &metav1.TypeMeta{})
	})
}

func shortList(host *url.URL, api apis.API, version string) *url.URL {
	target := host.JoinPath(api.Path(version))
	target.RawQuery = "limit=1"
	return target
}

// ask sends a request on Samples connections at once. Only a 404 means no resources: any other failure is no answer.
func (s *survey) ask(target *url.URL, decode func(*http.Response) (sets.Set[string], error)) *question {
	s.mu.Lock()
	defer s.mu.Unlock()
	if q := s.questions[target.Path]; q != nil {
		return q
	}
	q := &question{answered: make(chan struct{}), finished: make(chan struct{}), tally: tally{pending: Samples}}
	s.questions[target.Path] = q
	sample := func() {
		resp, err := s.client.Do(newGet(s.ctx, target))
		switch {
		case err != nil:
			q.add(nil, err)
		case resp.StatusCode == http.StatusNotFound:
			_ = resp.Body.Close()
			q.add(nil, nil)
		default:
			q.add(decode(resp))
		}
	}
	sendSamples := func() {
		for range Samples {
			go sample()
		}
	}
	sendSamples()
	// The connections of several questions share a load balancer's rotation, so all of these may reach hanging members.
	time.AfterFunc(attemptDelay, func() {
		if q.extend() {
			sendSamples()
		}
	})
	return q
}

// question collects the answers to one request.
type question struct {
	answered   chan struct{} // closed at the first answer, or when every connection has failed
	answeredAt time.Time     // set before answered is closed
	finished   chan struct{} // closed when no connection is pending

	mu    sync.Mutex
	tally tally
}

func (q *question) add(resources sets.Set[string], err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.tally.pending--
	if err == nil {
		q.tally.answers = append(q.tally.answers, resources)
	} else if !apierrors.IsForbidden(q.tally.err) {
		q.tally.err = err
	}
	if q.answeredAt.IsZero() && (err == nil || q.tally.pending == 0) {
		q.answeredAt = time.Now()
		close(q.answered)
	}
	if q.tally.pending == 0 {
		close(q.finished)
	}
}

// extend makes an unanswered question expect Samples more answers, and reports whether it did.
func (q *question) extend() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.answeredAt.IsZero() {
		return false
	}
	q.tally.pending += Samples
	return true
}

// await waits for the first answer, and from then for at most timeout for the others.
func (q *question) await(ctx context.Context, timeout time.Duration) tally {
	select {
	case <-q.answered:
	case <-ctx.Done():
		return tally{err: ctx.Err()}
	}
	Pause(ctx, time.Until(q.answeredAt.Add(timeout)), q.finished)
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.tally
}

// tally is what the connections of a question have returned so far.
type tally struct {
	answers []sets.Set[string] // the resources that each kube-apiserver serves, or nil for a 404
	pending int
	err     error // of a connection that gave no answer. A 403 takes precedence.
}

func (t tally) serving(resource string) (count int) {
	for _, resources := range t.answers {
		if resources.Has(resource) {
			count++
		}
	}
	return count
}

func (t tally) groupVersionServed() bool {
	return slices.ContainsFunc(t.answers, func(resources sets.Set[string]) bool { return resources != nil })
}
