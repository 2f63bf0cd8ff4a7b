// Package discovery finds out which version of each API kube-apiserver serves, and decides when to ask again. It
// reports to the tracker, as events of the state machine.
//
// One address may lead to several kube-apiservers, of two versions during an upgrade, and some of them may be dead or
// slow. So a probe asks on several connections, and decides from those that answer.
package discovery

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/tracker"
)

const (
	// Samples is how many connections it takes to reach, most likely, every kube-apiserver behind one address.
	Samples = 8
	// requestTimeout bounds one discovery request. It can be long, because nothing waits for the slowest answer.
	requestTimeout = 30 * time.Second
	// startupPeriod is how long a kube-apiserver that refuses requests is assumed to be starting.
	startupPeriod = 10 * time.Second
)

// Prober probes the negotiated APIs of a tracker.
type Prober struct {
	ctx  context.Context
	host *url.URL
	// client opens a connection for each request. shared uses the connection of the server's other clients.
	client, shared *http.Client

	targets     []*target
	woken       tracker.Wakeup // a round was requested
	rescheduled tracker.Wakeup // a probe has reported, which changes when the next round is due

	mu        sync.Mutex
	survey    *survey // the latest
	root      root
	heartbeat time.Time // when root discovery is due
	// seen has the fingerprints of root discovery that were probed since the last Suspect. It is nil at first, when
	// the probes are newer than anything that root discovery could report.
	seen     sets.Set[string]
	reached  tracker.Signal // root discovery has answered, with any status
	answered tracker.Signal // root discovery has answered successfully
}

// New returns a Prober that works until ctx ends. It sends nothing yet.
func New(ctx context.Context, config *rest.Config, negotiated []*tracker.API) (*Prober, error) {
	p := &Prober{ctx: ctx, woken: make(tracker.Wakeup, 1), rescheduled: make(tracker.Wakeup, 1)}
	for _, api := range negotiated {
		p.targets = append(p.targets, &target{API: api, mixedAt: map[string]time.Time{}, cancel: func() {}})
	}
	config = rest.CopyConfig(config)
	config.Timeout = requestTimeout
	config.UserAgent = cmp.Or(config.UserAgent, rest.DefaultKubernetesUserAgent())
	var err error
	if p.host, _, err = rest.DefaultServerUrlFor(config); err != nil {
		return nil, err
	}
	p.host.Path = cmp.Or(p.host.Path, "/") // Otherwise JoinPath returns a relative path.
	if p.shared, err = rest.HTTPClientFor(config); err != nil {
		return nil, err
	}
	config.NextProtos = []string{"http/1.1"} // HTTP/2 would send all samples over one connection
	if p.client, err = rest.HTTPClientFor(config); err != nil {
		return nil, err
	}
	return p, nil
}

// Host returns kube-apiserver's address.
func (p *Prober) Host() *url.URL { return p.host }

// Send sends a request over the connection of the server's other clients, with no timeout.
func (p *Prober) Send(req *http.Request) (*http.Response, error) {
	return (&http.Client{Transport: p.shared.Transport}).Do(req)
}

// NewRequest returns a request for the objects in an API's scope.
func (p *Prober) NewRequest(ctx context.Context, api *tracker.API, version string, query url.Values) *http.Request {
	target := p.host.JoinPath(apis.GroupVersionPath(api.GroupVersion(version)))
	if api.Scope.Namespace != "" {
		target = target.JoinPath("namespaces", api.Scope.Namespace)
	}
	if api.Scope.Name != "" {
		query.Set("fieldSelector", api.Scope.FieldSelector())
	}
	if api.Scope.Selector != "" {
		query.Set("labelSelector", api.Scope.Selector)
	}
	req := newGet(ctx, target.JoinPath(api.Resource))
	req.URL.RawQuery = query.Encode()
	req.Header.Set("Accept-Encoding", "identity") // Compressing a large list costs kube-apiserver CPU.
	req.Close = false
	return req
}

// Use starts probing a feature's APIs. They are not requested before then, so a server without admission needs no
// permission for the admission APIs.
func (p *Prober) Use(feature string) {
	for _, t := range p.targets {
		if t.Feature == feature {
			t.Use()
		}
	}
	p.startFirstProbes()
}

// startFirstProbes probes the APIs that have just come into use. Readiness depends on them, so they wait for no round.
func (p *Prober) startFirstProbes() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, t := range p.targets {
		if t.finished != nil || !t.Active() {
			continue
		}
		if p.survey == nil || time.Since(p.survey.started) >= retryInterval {
			p.startSurvey()
		}
		p.startProbe(t)
	}
}

// CheckForChange reads root discovery soon, which takes one request, and probes only if that has changed.
func (p *Prober) CheckForChange() { p.woken.Send() }

// Suspect reports that kube-apiserver may have restarted. It returns a channel that is closed once kube-apiserver is
// reachable.
func (p *Prober) Suspect() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.seen = sets.New[string]()
	p.woken.Send()
	return p.reached.Next()
}

// Recheck schedules a probe of one API, or of root discovery if the API is not negotiated. It returns a channel that is
// closed when the probe succeeds, which also shows that kube-apiserver is able to authorize requests.
func (p *Prober) Recheck(api *tracker.API) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.woken.Send()
	i := slices.IndexFunc(p.targets, func(t *target) bool { return t.API == api })
	if i < 0 {
		return p.answered.Next()
	}
	t := p.targets[i]
	if !t.undecided {
		t.wanted = true
	}
	return t.probed.Next()
}

// Run works in rounds, at most one a second. Each reads root discovery, and starts the probes that are due.
func (p *Prober) Run() {
	p.startFirstProbes()
	p.heartbeat = time.Now().Add(retryInterval)
	for p.awaitRound() {
		start := time.Now()
		latest, err := p.root.next(p.ctx, p.client, p.host, p.negotiates)
		if p.ctx.Err() != nil {
			return
		}
		p.finishRound(latest, err)
		Pause(p.ctx, retryInterval-time.Since(start), nil)
	}
}

func (p *Prober) negotiates(group string) bool {
	return slices.ContainsFunc(p.targets, func(t *target) bool { return t.Group == group })
}

// awaitRound returns false if the Prober has stopped.
func (p *Prober) awaitRound() bool {
	for {
		select {
		case <-p.rescheduled:
		case <-p.woken:
			return true
		case <-time.After(p.untilNextRound()):
			return true
		case <-p.ctx.Done():
			return false
		}
	}
}

func (p *Prober) untilNextRound() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	next := idleInterval
	for _, t := range p.targets {
		next = min(next, t.untilDue(p.root))
		if t.Active() && !t.undecided && !t.atBestVersion() {
			next = min(next, time.Until(p.heartbeat))
		}
	}
	return next
}

func (p *Prober) finishRound(latest root, unreachable error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.root = latest
	p.heartbeat = time.Now().Add(heartbeatInterval)
	if unreachable != nil {
		p.recordOutage(unreachable)
		return
	}
	p.reached.Fire()
	if latest.starting() {
		// Probes would fail too. Root discovery is only a hint, so they do start if it keeps failing.
		p.woken.Send()
		return
	}
	if latest.healthy() {
		p.answered.Fire()
	}
	changed := p.seen != nil && !p.seen.Has(latest.fingerprint())
	p.seen = p.seen.Union(sets.New(latest.fingerprint()))
	p.startSurvey()
	for _, t := range p.targets {
		if changed && (!t.atBestVersion() || t.found.err != nil) {
			t.wanted = true
		}
		if t.untilDue(p.root) <= 0 {
			p.startProbe(t)
		}
	}
}

func (p *Prober) recordOutage(err error) {
	p.seen = sets.New[string]()
	p.woken.Send()
	for _, t := range p.targets {
		if t.Active() && !t.undecided {
			t.cancel()
			p.record(t, finding{err: err})
		}
	}
}

func (p *Prober) startSurvey() {
	p.survey = &survey{
		ctx:       p.ctx,
		client:    p.client,
		host:      p.host,
		started:   time.Now(),
		questions: map[string]*question{},
	}
}

// startProbe replaces the API's probe, which may still be waiting for late answers.
func (p *Prober) startProbe(t *target) {
	t.cancel()
	t.countRetry(p.root)
	ctx, cancel := context.WithCancel(p.ctx)
	finished := make(chan struct{})
	t.cancel = cancel
	t.finished = finished
	t.undecided = true
	t.wanted = false
	go func(s *survey) {
		defer close(finished)
		p.probe(ctx, t, s)
	}(p.survey)
}

// Pause waits until the time has passed or early is ready. It returns false if ctx has ended.
func Pause(ctx context.Context, duration time.Duration, early <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	case <-early:
	}
	return ctx.Err() == nil
}
