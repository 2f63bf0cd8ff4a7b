package contract

import (
	"context"
	"net/http"
	"path"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// racers is how many writes are sent at once.
const racers = 5

var updateRules = []rule{{
	name: "Update", verbs: []string{"update"}, needs: []string{"Labels"},
	reference: "stores the new labels",
	breaks:    "Controllers and kubectl lose their changes.",
	fix:       "In Update, store what objInfo.UpdatedObject returns, with its metadata.",
	run:       func(t *ruleRun) { t.change(t.create(), "new") },
}, {
	name: "ResourceVersion", needs: []string{"Update"},
	reference: "returns a new resourceVersion from each write that changes the object",
	breaks:    "Controllers take a change for a resync and skip it, and no client can detect a conflict.",
	fix:       "Give the object a new metadata.resourceVersion at each change, and return that from the write.",
	run:       resourceVersion,
}, {
	name: "UpdateConflict", needs: []string{"ResourceVersion"},
	reference: "answers 409 Conflict", breaks: conflictClient,
	fix: "In Update, return apierrors.NewConflict if the new object names another resourceVersion than the stored one.",
	run: func(t *ruleRun) {
		old := t.create()
		current := t.change(old, "new")
		t.wantConflict(t.send(t.putRequest(edited(old, withValue("stale")), "with an old resourceVersion")), current)
	},
}, {
	name: "UpdateRace", needs: []string{"UpdateConflict"},
	reference: "accepts one, and answers 409 Conflict to the others",
	breaks:    "Controllers that write at the same time lose changes, although each was told that it succeeded.",
	fix:       "Compare the resourceVersion and write in one atomic step, such as a conditional write to the backend.",
	run:       updateRace,
}, {
	name: "UpdateDryRun", needs: []string{"Update"}, refusable: true,
	reference: "stores nothing", breaks: dryRunClients, fix: dryRunFix,
	run: func(t *ruleRun) {
		o := t.create()
		t.wantUntouched(t.must(t.put(refOf(o), dryRun, withValue("new"))), o)
	},
}, {
	name: "UpdateUnchanged", needs: []string{"ResourceVersion"}, minor: true,
	reference: "keeps its resourceVersion, and sends no event",
	breaks:    "A controller that writes on each event never rests.",
	fix:       "In Update, return the stored object without writing if the new one is equal to it.",
	run: func(t *ruleRun) {
		var before string
		a := t.must(t.put(refOf(t.create()), nil, func(o *object) { before = o.GetResourceVersion() }))
		a.Request.Note = "with no change"
		if after := a.object().GetResourceVersion(); after != before {
			t.reportMismatch(a, "the resourceVersion goes from %s to %s", before, after)
		}
	},
}, {
	name: "GetResourceVersion", needs: []string{"ResourceVersion"}, refusable: true,
	reference: "returns the object at that resourceVersion or later",
	breaks:    "A client that names a resourceVersion to read its own write gets stale data.",
	fix:       "In Get, treat options.ResourceVersion as the oldest that the client accepts, or ignore it.",
	run: func(t *ruleRun) {
		o := t.change(t.create(), "new")
		a := t.send(request{Path: t.path(refOf(o)), Query: from(o.GetResourceVersion())})
		if !a.unavailableVersion() && valueOf(t.must(a).object()) != "new" {
			t.reportMismatch(a, "the object is older")
		}
	},
}, {
	name: "SubresourceConflict", needs: []string{"UpdateConflict"},
	only:      func(s *subject) bool { return len(s.subresources) > 0 },
	reference: "answers 409 Conflict", breaks: conflictClient,
	fix: "Compare the resourceVersion in the subresource's Update too.",
	run: subresourceConflict,
}}

var identityRules = []rule{{
	name: "UID", needs: []string{"Delete"},
	reference: "gives each object a UID of its own, which lasts as long as the object",
	breaks: "The garbage collector deletes the dependents of a live owner or keeps those of a deleted one, and " +
		"server-side apply takes an object without a UID for a missing one.",
	fix: "Call rest.FillObjectMetaSystemFields in Create, and store the UID.",
	run: uid,
}, {
	name: "CreationTimestamp", needs: []string{"Create"}, minor: true,
	reference: "sets it",
	breaks:    "kubectl shows no age, and controllers cannot tell which object is the oldest.",
	fix:       "Call rest.FillObjectMetaSystemFields in Create, and store the timestamp.",
	run: func(t *ruleRun) {
		if o, a := t.get(refOf(t.create())); o == nil || o.GetCreationTimestamp().Time.IsZero() {
			t.reportMismatch(a, "the object has no creationTimestamp")
		}
	},
}, {
	name: "UpdateKeepsUID", needs: []string{"Update", "UID"},
	reference: "keeps the UID, and refuses an update that names another",
	breaks:    "After kubectl replace, the garbage collector deletes the object's dependents.",
	fix:       "Call rest.BeforeUpdate, which keeps the UID and refuses another.",
	run:       updateKeepsUID,
}, {
	name: "UpdateDeleted", needs: []string{"Update", "UID"},
	reference: "answers 404 NotFound or 409 Conflict",
	breaks:    "A controller with an old copy brings a deleted object back, or retries for ever.",
	fix:       "In Update, return apierrors.NewNotFound for a missing object, unless forceAllowCreate is set.",
	run: func(t *ruleRun) {
		o := t.create()
		t.remove(o)
		t.track(refOf(o))
		a := t.send(t.putRequest(o, "of a deleted object, with its UID and resourceVersion"))
		if a.Code != http.StatusConflict {
			t.wantCode(a, http.StatusNotFound)
		}
	},
}}

// wantConflict ends the rule run unless a write got a 409, and had no effect.
func (t *ruleRun) wantConflict(write response, before *object) {
	if write.Code != http.StatusConflict || write.Status().Reason == metav1.StatusReasonAlreadyExists {
		t.reportMismatch(write, "")
	}
	t.wantUntouched(write, before)
}

func resourceVersion(t *ruleRun) {
	r := t.newRef()
	a := t.must(t.post(r, nil))
	if a.object().GetResourceVersion() == "" {
		t.reportMismatch(a, "the answer has no resourceVersion")
	}
	t.await(a, r, exists)
	var before string
	a = t.must(t.put(r, nil, withValue("new"), func(o *object) { before = o.GetResourceVersion() }))
	for _, o := range []*object{a.object(), t.await(a, r, hasValue("new"))} {
		if after := o.GetResourceVersion(); after == "" || after == before {
			t.reportMismatch(a, "the resourceVersion goes from %q to %q", before, after)
		}
	}
}

// race sends requests at the same time.
func (t *ruleRun) race(build func(name string) request) map[string]response {
	t.requireTime()
	var mu sync.Mutex
	var wg sync.WaitGroup
	responses := map[string]response{}
	for i := range racers {
		name := "racer-" + string(rune('a'+i))
		r := build(name)
		wg.Go(func() {
			a := t.do(context.WithoutCancel(t.ctx), r)
			mu.Lock()
			defer mu.Unlock()
			responses[name] = a
		})
	}
	wg.Wait()
	for _, a := range responses {
		if t.requireResponse(a).Code != http.StatusConflict {
			t.must(a)
		}
	}
	return responses
}

func updateRace(t *ruleRun) {
	o := t.create()
	accepted := 0
	for _, a := range t.race(func(name string) request {
		return t.putRequest(edited(o, withValue(name)), "several at once, with one resourceVersion")
	}) {
		if !a.OK() {
			continue
		}
		if accepted++; accepted > 1 {
			t.reportMismatch(a, "so does another of them")
		}
	}
}

func subresourceConflict(t *ruleRun) {
	for _, name := range t.subresources {
		o := t.create()
		subresource := path.Join(t.path(refOf(o)), name)
		old := t.send(request{Path: subresource})
		if !old.OK() || refOf(old.object()) != refOf(o) {
			t.skip("the %s of this object cannot be read: %s", name, old)
		}
		current := t.change(o, "new")
		update := request{Method: http.MethodPut, Path: subresource, Body: old.Body}
		update.Note = "with an old resourceVersion"
		t.wantConflict(t.send(update), current)
	}
}

func uid(t *ruleRun) {
	r := t.newRef()
	var previous *object
	for range 2 {
		a := t.must(t.post(t.track(r), nil))
		switch o := t.await(a, r, exists); {
		case o.GetUID() == "":
			t.reportMismatch(a, "the object has no UID")
		case o.GetUID() != a.object().GetUID():
			t.reportMismatch(a, "the UID is %q, but a get returns %q", a.object().GetUID(), o.GetUID())
		case previous != nil && o.GetUID() == previous.GetUID():
			t.reportMismatch(a, "the object has the UID of a deleted one with the same name")
		default:
			previous = o
			t.remove(o)
		}
	}
}

func updateKeepsUID(t *ruleRun) {
	o := t.create()
	a := t.must(t.put(refOf(o), nil, withValue("new"), func(o *object) { o.SetUID("") }))
	a.Request.Note = "with no UID"
	if now := t.await(a, refOf(o), hasValue("new")); now.GetUID() != o.GetUID() {
		t.reportMismatch(a, "the UID becomes %q", now.GetUID())
	}
	a = t.put(refOf(o), nil, withValue("other"), func(o *object) { o.SetUID(otherUID) })
	a.Request.Note = "with another UID"
	if a.OK() {
		t.reportMismatch(a, "")
	}
}
