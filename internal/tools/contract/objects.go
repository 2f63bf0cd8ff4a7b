package contract

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// trialLabel selects the objects of one rule run.
	trialLabel = "skewcheck-trial"
	// valueLabel is what the rule runs change. It is "old" on a new object.
	valueLabel = "skewcheck-value"
	finalizer  = "skewcheck.example.com/hold"
	// otherUID belongs to no object.
	otherUID types.UID = "00000000-0000-4000-8000-000000000000"
)

var dryRun = url.Values{"dryRun": {metav1.DryRunAll}}

// An edit changes an object before it is sent.
type edit func(*object)

func withLabel(key, value string) edit {
	return func(o *object) { o.SetLabels(labels.Merge(o.GetLabels(), labels.Set{key: value})) }
}

func withValue(value string) edit { return withLabel(valueLabel, value) }

func withFinalizer(o *object) { o.SetFinalizers(append(o.GetFinalizers(), finalizer)) }

// withoutFinalizers removes the finalizers that the rule runs cause, and leaves those of controllers.
func withoutFinalizers(o *object) {
	o.SetFinalizers(slices.DeleteFunc(o.GetFinalizers(), func(name string) bool {
		return name == finalizer || name == metav1.FinalizerOrphanDependents || name == metav1.FinalizerDeleteDependents
	}))
}

func valueOf(o *object) string { return o.GetLabels()[valueLabel] }

func refOf(o *object) ref { return ref{o.GetNamespace(), o.GetName()} }

// A state is a condition on an object, which is nil if it does not exist.
type state func(*object) bool

func exists(o *object) bool { return o != nil }

func deleted(o *object) bool { return o == nil || o.GetDeletionTimestamp() != nil }

func hasValue(value string) state {
	return func(o *object) bool { return o != nil && valueOf(o) == value }
}

func (t *ruleRun) prefix() string { return t.baseName() + "-" + t.id + "-" }

func (t *ruleRun) owns(o *object) bool { return strings.HasPrefix(o.GetName(), t.prefix()) }

// selector selects the rule run's objects that also meet the further requirements.
func (t *ruleRun) selector(requirements ...string) url.Values {
	return url.Values{"labelSelector": {strings.Join(append(requirements, trialLabel+"="+t.id), ",")}}
}

// newRef returns a name that is not in use.
func (t *ruleRun) newRef() ref { return t.newRefIn(t.primaryNamespace()) }

func (t *ruleRun) newRefIn(namespace string) ref {
	return t.track(ref{namespace, fmt.Sprint(t.prefix(), len(t.named))})
}

// track notes an object for the cleanup. It must be called before the object is sent.
func (t *ruleRun) track(r ref) ref {
	t.objects = append(t.objects, r)
	t.named = append(t.named, r)
	return r
}

// build returns a valid new object.
func (t *ruleRun) build(r ref, edits ...edit) *object {
	o := t.template()
	o.SetNamespace(r.namespace)
	o.SetName(r.name)
	return edited(o, append([]edit{withLabel(trialLabel, t.id), withValue("old")}, edits...)...)
}

func edited(o *object, edits ...edit) *object {
	o = o.DeepCopy()
	for _, change := range edits {
		change(o)
	}
	return o
}

func (t *ruleRun) post(r ref, query url.Values, edits ...edit) response {
	body := encode(t.build(r, edits...))
	return t.send(request{Method: http.MethodPost, Path: t.collection(r.namespace), Query: query, Body: body})
}

// create stores a new object, and returns it as a get does.
func (t *ruleRun) create(edits ...edit) *object { return t.createAs(t.newRef(), edits...) }

func (t *ruleRun) createAs(r ref, edits ...edit) *object {
	return t.await(t.must(t.post(r, nil, edits...)), r, exists)
}

// get returns nil if the object does not exist. What it returns has the name that was asked for, so it is safe to
// write back.
func (t *ruleRun) get(r ref) (*object, response) {
	a := t.send(request{Path: t.path(r)})
	if a.Code == http.StatusNotFound {
		return nil, a
	}
	o := t.must(a).object()
	if refOf(o) != r {
		t.find(false, fmt.Sprintf("%s, with the name %q in the namespace %q", a, o.GetName(), o.GetNamespace()),
			"returns the object that was asked for")
	}
	return o, a
}

// current is get for an object that must exist.
func (t *ruleRun) current(r ref) *object {
	o, a := t.get(r)
	t.must(a)
	return o
}

// await returns the object once a get shows the effect of a write. A delay is reported by one rule, FreshGet.
func (t *ruleRun) await(write response, r ref, want state) *object {
	var o *object
	var stale *response
	if !poll(t.ctx, t.ChangeTimeout, func() bool {
		var a response
		if o, a = t.get(r); !want(o) {
			a.Request.Note = "right after " + write.Request.String()
			stale = &a
		}
		return want(o)
	}) {
		t.reportMismatch(write, "a get does not show the change within %s", t.ChangeTimeout)
	}
	if t.staleGet == nil {
		t.staleGet = stale
	}
	return o
}

// wantUntouched ends the rule run if a write, which must have no effect, has changed or deleted the object.
func (t *ruleRun) wantUntouched(write response, before *object) {
	switch now, _ := t.get(refOf(before)); {
	case deleted(now):
		t.reportMismatch(write, "%s is deleted", before.GetName())
	case valueOf(now) != valueOf(before):
		t.reportMismatch(write, "the change is stored")
	}
}

// wantAbsent ends the rule run if a write, which must have no effect, has created the object.
func (t *ruleRun) wantAbsent(write response, r ref) {
	if o, _ := t.get(r); o != nil {
		t.reportMismatch(write, "the object is stored")
	}
}

func (t *ruleRun) putRequest(o *object, note string) request {
	return request{Method: http.MethodPut, Path: t.path(refOf(o)), Body: encode(o), Note: note}
}

// put reads, edits and updates an object. It tries again after a conflict, since a controller may write it too.
func (t *ruleRun) put(r ref, query url.Values, edits ...edit) response {
	var a response
	for range 5 {
		update := t.putRequest(edited(t.current(r), edits...), "")
		update.Query = query
		if a = t.send(update); a.Code != http.StatusConflict {
			break
		}
	}
	return a
}

// change stores a new value in an object, and returns it as a get does.
func (t *ruleRun) change(o *object, value string) *object {
	return t.await(t.must(t.put(refOf(o), nil, withValue(value))), refOf(o), hasValue(value))
}

// delete sends the options in the body, as client-go does.
func (t *ruleRun) delete(r ref, options metav1.DeleteOptions) response {
	return t.send(deleteRequest(t.path(r), options))
}

func deleteRequest(path string, options metav1.DeleteOptions) request {
	r := request{Method: http.MethodDelete, Path: path}
	if note := string(encode(options)); note != "{}" {
		r.Note = note
	}
	options.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "DeleteOptions"}
	r.Body = encode(options)
	return r
}

// remove deletes an object, and returns when it is gone.
func (t *ruleRun) remove(o *object) {
	r := refOf(o)
	a := t.must(t.delete(r, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
	if t.await(a, r, deleted) != nil && t.waitForDeletion(r) != nil {
		t.requireTime()
		t.skip("a deleted object is still terminating after %s, perhaps for lack of a controller", t.ChangeTimeout)
	}
	t.objects = slices.DeleteFunc(t.objects, func(other ref) bool { return other == r })
}

// waitForDeletion waits for a terminating object to go, and returns it if it stays.
func (t *ruleRun) waitForDeletion(r ref) *object {
	var o *object
	poll(t.ctx, t.ChangeTimeout, func() bool {
		o, _ = t.get(r)
		return o == nil
	})
	return o
}

// deleteTestObjects deletes the rule run's objects, so that few exist at a time. The cleanup finds any that stay.
func (t *ruleRun) deleteTestObjects() {
	for _, r := range t.objects {
		if t.hung == nil && t.ctx.Err() == nil {
			t.discard(t.ctx, r)
		}
	}
}

// discard deletes an object without judging the server.
func (s *subject) discard(ctx context.Context, r ref) response {
	a := s.do(ctx, deleteRequest(s.path(r), metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
	s.release(ctx, r, a.object())
	return a
}

// release removes the rule runs' finalizers from an object that the server returned for r.
func (s *subject) release(ctx context.Context, r ref, o *object) {
	released := edited(o, withoutFinalizers)
	if refOf(o) == r && len(released.GetFinalizers()) < len(o.GetFinalizers()) {
		s.do(ctx, request{Method: http.MethodPut, Path: s.path(r), Body: encode(released)})
	}
}
