package negotiate

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/state"
)

func TestUnknownIsNotAbsent(t *testing.T) {
	for _, code := range []int{http.StatusOK, http.StatusUnauthorized, http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		fault := answering("k8s.io/v1?", code, "{}")
		bubble(t, fmt.Sprint(code, " at start"), func(t *testing.T) {
			h := newFakeHost(serving{policies: {"v1", "v1beta1"}})
			h.fail(fault)
			f := newFixture(t, h, New())
			informer := f.inform(policies)
			after(5 * time.Minute)
			f.wantState(policies, Unknown, "")
			wantError(t, f.n.tracker.Ready(), policies, "discovery of")
			wantError(t, f.usable(policies), policies)
			if perSecond := h.count() / 300; perSecond > 2 {
				t.Errorf("a host in trouble got %d requests a second", perSecond)
			}
			h.fail(nil)
			after(quickly)
			f.wantCached(informer)
			must(t, f.n.tracker.Ready())
		})
		bubble(t, fmt.Sprint(code, " later"), func(t *testing.T) {
			h, f, wantCached := loaded(t, serving{policies: {"v1"}})
			h.fail(fault)
			h.restart(serving{})
			after(5 * state.AbsenceGrace)
			f.wantState(policies, Native, "v1")
			wantCached("a")
		})
	}
}

func TestForbidden(t *testing.T) {
	const refusal = `{"kind":"Status","message":"User \"sa\" cannot list"}`
	const rule = "grant sa the rule {apiGroups: ['admissionregistration.k8s.io'], resources: [validatingadmissionpolicies], verbs: [list, watch]}"
	for verb, part := range map[string]string{"list": "limit=", "watch": "watch=true"} {
		fault := answering(part, http.StatusForbidden, refusal)
		bubble(t, verb+" of policies at start", func(t *testing.T) {
			h := newFakeHost(serving{policies: {"v1"}})
			h.put(policies, "a")
			h.fail(fault)
			f := newFixture(t, h, New())
			informer := f.inform(policies)
			after(quickly)
			wantError(t, f.n.tracker.Ready(), rule)
			if after(9 * time.Minute); informer.HasSynced() {
				t.Fatal("the informer synced")
			}
			h.fail(nil)
			after(quickly)
			f.wantCached(informer, "a")
			must(t, f.n.tracker.Ready())
		})
		bubble(t, verb+" of policies later", func(t *testing.T) {
			h, f, wantCached := loaded(t, serving{policies: {"v1"}})
			h.fail(fault)
			h.put(policies, "b")
			for _, wait := range []time.Duration{quickly, time.Hour} {
				after(wait)
				f.wantState(policies, Forbidden, "v1")
				wantError(t, f.usable(policies), rule)
				must(t, f.n.tracker.Ready())
				wantCached("a")
			}
			h.fail(nil)
			after(quickly)
			must(t, f.usable(policies))
			wantCached("a", "b")
		})
		bubble(t, verb+" of flowcontrol", func(t *testing.T) {
			h := newFakeHost(serving{flowSchemas: {"v1beta3"}})
			h.put(flowSchemas, "a")
			h.fail(fault)
			f := newFixture(t, h, New())
			informer := f.inform(flowSchemas)
			after(quickly)
			f.wantState(flowSchemas, Forbidden, "v1beta3")
			f.wantCached(informer)
			must(t, f.n.tracker.Ready())
			after(time.Hour)
			h.fail(nil)
			after(12 * time.Second)
			f.wantCached(informer, "a")

			// As in a stock server, what was loaded stays in effect.
			h.fail(fault)
			after(time.Hour)
			f.wantState(flowSchemas, Forbidden, "v1beta3")
			f.wantCached(informer, "a")
		})
	}
	bubble(t, "once, as from a host that is starting", func(t *testing.T) {
		h, f, _ := loaded(t, serving{policies: {"v1"}})
		states := f.states(policies)
		refused := false
		h.fail(func(req *http.Request) (code int, _ string) {
			if !refused && req.URL.Query().Has("watch") {
				refused, code = true, http.StatusForbidden
			}
			return code, refusal
		})
		after(time.Minute)
		if seen := states(); len(seen) != 1 {
			t.Fatalf("the state went through %q", seen)
		}
	})
	bubble(t, "a failure ends with its query", func(t *testing.T) {
		h, f, _ := loaded(t, serving{policies: {"v1"}})
		h.fail(answering("labelSelector", http.StatusForbidden, refusal))
		ctx, cancel := context.WithCancel(t.Context())
		client := f.client.AdmissionregistrationV1().ValidatingAdmissionPolicies()
		go func() { _, _ = client.Watch(ctx, metav1.ListOptions{LabelSelector: "a=b"}) }()
		after(quickly)
		f.wantState(policies, Forbidden, "v1")
		cancel()
		after(0)
		f.wantState(policies, Native, "v1")
	})
}

func TestBadAnswersDropNoPolicy(t *testing.T) {
	const list = `{"kind":"ValidatingAdmissionPolicyList","metadata":{"resourceVersion":"9"%s}%s}`
	const object = `{"kind":"ValidatingAdmissionPolicy","metadata":{"name":"a","resourceVersion":"9"}%s}`
	for name, body := range map[string]string{
		"not JSON":           "<html>",
		"an empty object":    "{}",
		"null":               "null",
		"another kind":       `{"kind":"Status","metadata":{"resourceVersion":"9"},"items":[]}`,
		"no resourceVersion": `{"kind":"ValidatingAdmissionPolicyList","items":[]}`,
		"truncated":          strings.TrimSuffix(fmt.Sprintf(list, "", `,"items":[]`), "]}"),
		"an endless list":    fmt.Sprintf(list, `,"continue":"x"`, `,"items":[]`),
		"a null item":        fmt.Sprintf(list, "", `,"items":[null]`),
		"an item of no spec": fmt.Sprintf(list, "", `,"items":[`+fmt.Sprintf(object, "")+"]"),
		"a mistyped item":    fmt.Sprintf(list, "", `,"items":[`+fmt.Sprintf(object, `,"spec":{"validations":7}`)+"]"),
		"a mistyped event":   `{"type":"MODIFIED","object":` + fmt.Sprintf(object, `,"spec":{"validations":7}`) + "}",
		"a foreign event":    `{"type":"DELETED","object":{"kind":"Pod","metadata":{"name":"a","resourceVersion":"9"},"spec":{"x":1}}}`,
		"an unknown event":   `{"type":"GONE","object":` + fmt.Sprintf(object, `,"spec":{"x":1}`) + "}",
	} {
		bubble(t, name, func(t *testing.T) {
			h, f, wantCached := loaded(t, serving{policies: {"v1"}})
			h.change(func() { h.broadcast(policies, body) })
			h.fail(answering(policies+"?", http.StatusOK, body))
			before := h.count()
			after(5 * time.Minute)
			wantCached("a")
			must(t, f.n.tracker.Ready())
			if perSecond := (h.count() - before) / 300; perSecond > 3 {
				t.Errorf("a host in trouble got %d requests a second", perSecond)
			}
			h.fail(nil)
			h.put(policies, "b")
			after(quickly + quickly)
			wantCached("a", "b")
		})
	}
	bubble(t, "from an API that has just appeared", func(t *testing.T) {
		h := newFakeHost(serving{})
		f := newFixture(t, h, New())
		f.inform(policies)
		after(time.Second)
		h.fail(answering(policies+"?", http.StatusOK, "{}"))
		h.restart(serving{policies: {"v1"}})
		after(30 * time.Second)
		wantError(t, f.usable(policies), "malformed")
		must(t, f.n.tracker.Ready())
	})
}

func TestRetryAfterIsHonoured(t *testing.T) {
	bubble(t, "on a list", func(t *testing.T) {
		h, _, _ := loaded(t, serving{policies: {"v1"}})
		before := h.count("limit=")
		h.fail(answering(policies+"?", http.StatusTooManyRequests, `{"message":"busy","details":{"retryAfterSeconds":20}}`))
		after(50 * time.Second)
		if lists := h.count("limit=") - before; lists != 3 {
			t.Errorf("got %d lists in 50 seconds, want one every 20", lists)
		}
	})
}
