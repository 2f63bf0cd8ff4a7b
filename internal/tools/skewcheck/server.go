package skewcheck

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/internal/tools/checks"
	"github.com/skewsafe/skewsafe/internal/tools/harness"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// A server is the user's program, running behind one host.
type server struct {
	*harness.Process
	program program
	values  placeholders
	host    *harness.Host
	audit   auditLog
	budget  budget
	// registered holds the group versions that have an APIService.
	registered []schema.GroupVersion
	// earlierLog is what the server printed before it was restarted.
	earlierLog string
	// restarting holds its readiness before a restart that has not finished.
	restarting []result.Result
}

func (s *server) start(t harness.T) {
	s.Process = harness.Start(t, "the server", s.program.command(s.values))
}

// awaitReadiness returns when the server is ready, when it cannot become ready, or when only its own readiness checks
// have failed for a third of the timeout.
func (s *server) awaitReadiness(ctx context.Context, t harness.T, w result.Waivers) []result.Result {
	var symptoms checks.Symptoms
	ownChecksEnd := time.Now().Add(s.budget.timeout / 3)
	poll(ctx, t, func() bool {
		// The deadline may interrupt the last attempt. An earlier answer is then more useful.
		if latest := checks.ReadSymptoms(ctx, s.direct(t), ""); ctx.Err() == nil {
			symptoms = latest
		}
		switch {
		case !s.Running():
			return true
		case symptoms.Readyz.Code == 0:
			return false
		case symptoms.Waiting():
			requests, _ := s.refusedRequests(t) // after an error, the next poll tries again
			return slices.ContainsFunc(requests, request.stuck)
		}
		return !slices.ContainsFunc(s.judgeReadiness(t, symptoms), func(r result.Result) bool {
			// A check that is waived by its own name is not expected to pass.
			pending := r.Outcome == result.Failed && !slices.Contains(w, r.ReadinessCheck)
			return pending && (!r.ServerSpecific || time.Now().Before(ownChecksEnd))
		})
	})
	rejectInClusterOnly(t, s.Process)
	return s.judgeReadiness(t, symptoms)
}

// recheckReadiness finds a server that has crashed or hung during the checks, or has become ready since they began.
func (s *server) recheckReadiness(t harness.T) []result.Result {
	if s.restarting != nil && s.Running() {
		return s.restarting // the contract checks report that the time ran out
	}
	ctx, cancel := context.WithTimeout(t.Context(), max(time.Until(s.budget.end), s.budget.minStep()))
	defer cancel()
	var symptoms checks.Symptoms
	poll(ctx, t, func() bool {
		symptoms = checks.ReadSymptoms(ctx, s.direct(t), "")
		return symptoms.Readyz.Code != 0 || !s.Running()
	})
	return s.judgeReadiness(t, symptoms)
}

// restart kills the server, starts it again, and returns when it is as ready as before.
func (s *server) restart(ctx context.Context, t harness.T) error {
	before := checks.ReadSymptoms(ctx, s.direct(t), "")
	if before.Readyz.Code == 0 {
		return errors.New(before.Readyz.String())
	}
	s.restarting = s.judgeReadiness(t, before)
	s.Kill()
	s.earlierLog = s.Logs() + "--- skewcheck restarted the server ---\n"
	s.start(t)
	ready := poll(ctx, t, func() bool {
		now := checks.ReadSymptoms(ctx, s.direct(t), "")
		asBefore := now.Readyz.Code == before.Readyz.Code && sets.New(before.Failing()...).HasAll(now.Failing()...)
		return !s.Running() || asBefore || now.Readyz.OK()
	})
	if !s.Running() {
		return fmt.Errorf("it ended with %s", s.State())
	}
	if !ready || !s.awaitDiscovery(ctx, t) {
		return errors.New("the time ran out. Raise --timeout")
	}
	s.restarting = nil
	return nil
}

func (s *server) judgeReadiness(t harness.T, symptoms checks.Symptoms) []result.Result {
	switch {
	case !s.Running():
		when := ""
		if s.restarting != nil {
			when = "after skewcheck restarted it, "
		}
		return []result.Result{result.Fail(exited,
			fmt.Sprintf("%sthe server ended with %s: %s", when, s.State(), lastLines(s.Process)),
			"Read server.log. If the server needs a flag, add it after the program's name.").For(checks.Readiness)}
	case symptoms.Readyz.Code == 0:
		return []result.Result{result.Fail(noAnswer,
			"the server is running, but does not answer /readyz over HTTPS. It last printed: "+lastLines(s.Process),
			"Read server.log to see what it is waiting for. If it is only slow, raise --timeout.").For(checks.Readiness)}
	}
	symptoms.Log = s.Logs()
	judged := s.throughHost(t).Readiness(t.Context(), symptoms)
	own := judged[0].Outcome == result.NotChecked
	if len(symptoms.Failing()) == 0 || !own && judged[0].Reason != checks.NotReady {
		return judged
	}
	// No cause is known. Each readiness check gets a result, so that it can be waived by name.
	var results []result.Result
	for _, name := range symptoms.Failing() {
		fix := "Read server.log."
		if own {
			fix += " If the check needs something that skewcheck lacks, such as a kubelet, add --waive=" + name + "."
		}
		finding := result.Fail(checks.NotReady, "/readyz fails: "+name, fix).For(checks.Readiness)
		finding.ReadinessCheck, finding.ServerSpecific = name, own
		results = append(results, finding)
	}
	return results
}

// throughHost returns a new client of the host, with empty caches.
func (s *server) throughHost(t harness.T) *checks.Client {
	return s.client(t, s.host.Config())
}

// direct returns a client of the server itself.
func (s *server) direct(t harness.T) *checks.Client {
	config := s.host.AggregatorConfig(harness.Loopback(s.values.port))
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return noKeepAlive{next} })
	return s.client(t, config)
}

func (s *server) client(t harness.T, config *rest.Config) *checks.Client {
	config.Timeout = s.budget.step()
	client, err := checks.New(config)
	harness.Must(t, err)
	client.Program.Help = s.program.help
	return client
}

// noKeepAlive uses each connection once. A server listens before it has read the host's CA, and a connection that is
// made in that interval stays anonymous.
type noKeepAlive struct{ next http.RoundTripper }

func (n noKeepAlive) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Close = true
	return n.next.RoundTrip(r)
}
