package main

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/skewsafe/skewsafe/test/evolution/plan"
)

const (
	// editor makes every write but an apply. Each apply has a manager of its own, so that it removes nothing.
	editor    = "editor"
	finalizer = "example.com/hold"
)

// A write changes some slots of an object. A nil content unsets one.
type write struct {
	name, version string
	changes       object
}

// edit returns a request of the editor. Its patches are merge patches.
func edit(method, path string, body document) request {
	contentType := runtime.ContentTypeJSON
	if method == http.MethodPatch {
		contentType = string(types.MergePatchType)
	}
	return request{method, path + "?fieldManager=" + editor, contentType, body}
}

func (w *world) names() []string { return slices.Sorted(maps.Keys(w.objects)) }

func (r *replica) anyVersion() string { return plan.Pick(r.w.random, r.Versions) }

// create stores a new object with a value in each slot for which wanted is true. It returns the refusal, if any.
func (r *replica) create(wanted func(slot, any) bool) error {
	wr := write{name: fmt.Sprint("widget-", r.w.next()), version: r.anyVersion(), changes: object{}}
	d := newDocument(wr.version, wr.name)
	child(d, "metadata")["finalizers"] = []string{finalizer}
	var items []any
	for _, key := range itemKeys {
		items = append(items, document{r.w.plan.ItemKey: key})
	}
	child(d, "spec")["items"] = items
	for _, s := range r.slots() {
		f, _ := r.Field(s.field)
		if content := r.w.newContent(f, nil); wanted(s, content) {
			wr.changes[s] = value{content: content}
		}
	}
	return r.record(wr, editor, r.do(edit(http.MethodPost, widgetsPath(wr.version), r.fill(d, wr))))
}

// set gives a slot a new value, or unsets it, in one of the ways that clients do. It returns the refusal, if any.
func (r *replica) set(name string, s slot, content any) error {
	wr := write{name: name, version: r.anyVersion(), changes: object{s: {content: content}}}
	path := widgetsPath(wr.version, name, plan.Pick(r.w.random, append([]string{""}, r.Subresources...)))
	f, _ := r.Field(s.field)
	switch {
	case f.Parent == plan.Items || r.w.oneIn(3):
		return r.record(wr, editor, r.retry(func() request {
			return edit(http.MethodPut, path, r.fill(r.get(path), wr))
		}))
	case content == nil || r.w.oneIn(3):
		return r.record(wr, editor, r.do(edit(http.MethodPatch, path, r.fill(document{}, wr))))
	default:
		manager := fmt.Sprint("applier-", r.w.next())
		d := r.fill(newDocument(wr.version, name), wr)
		path += "?force=true&fieldManager=" + manager
		return r.record(wr, manager, r.do(request{http.MethodPatch, path, string(types.ApplyYAMLPatchType), d}))
	}
}

func (r *replica) fill(d document, wr write) document {
	for s, v := range wr.changes {
		f, _ := r.Field(s.field)
		parentOf(d, f, s)[f.Name(wr.version)] = v.content
	}
	return d
}

// record adds an acknowledged write to what the objects must hold. A write may be refused, or lose a field under status
// with a warning, only if the first release could not hold it.
func (r *replica) record(wr write, manager string, answer response) error {
	w := r.w
	w.note("  %s: %s %s %v: %d %s", r.Number(), answer.request.method, answer.request.path, wr.changes, answer.Code,
		answer.Header().Values("Warning"))
	w.tally.Writes++
	mayBeGated := func(s slot) bool {
		content := wr.changes[s].content
		return content != nil && w.since(s.field, content) > 0
	}
	if err := answer.err(); err != nil {
		if answer.Code != http.StatusUnprocessableEntity || !slices.ContainsFunc(r.slots(), mayBeGated) {
			w.fail(plan.CannotWrite, "%s: %v", r.Number(), err)
		}
		w.tally.GatedWrites++
		return err
	}

	if w.objects[wr.name] == nil {
		w.objects[wr.name] = object{}
	}
	var refusal error
	warnings := strings.Join(answer.Header().Values("Warning"), " ")
	for s, v := range wr.changes {
		f, _ := r.Field(s.field)
		if f.Parent != plan.Items && v.content != nil {
			v.owner = manager
			v.version = wr.version
		}
		if f.Parent == plan.Status && mayBeGated(s) && strings.Contains(warnings, "not stored") {
			if kept := contentOf(w.parse(answer), f, s, wr.version); fmt.Sprint(kept) != fmt.Sprint(v.content) {
				v = value{content: kept}
				refusal = fmt.Errorf("%s was dropped: %s", f, warnings)
			}
		}
		w.objects[wr.name][s] = v
	}
	return refusal
}

// touch changes only a label, which no state of the fleet may refuse.
func (r *replica) touch(name string) {
	version := r.anyVersion()
	path := widgetsPath(version, name)
	label := func(d document) document {
		child(d, "metadata")["labels"] = document{"touched": fmt.Sprint(r.w.next())}
		return d
	}
	r.w.note("  %s: labels %s as %s", r.Number(), name, version)
	if r.w.oneIn(2) {
		r.mustPatch(path, label(document{}))
		return
	}
	r.mustSucceed(r.retry(func() request {
		return edit(http.MethodPut, path, label(r.get(path)))
	}))
}

// remove deletes an object in two steps, as its finalizer requires.
func (r *replica) remove(name string) {
	path := widgetsPath(r.anyVersion(), name)
	r.mustSucceed(r.do(request{method: http.MethodDelete, path: path}))
	r.mustPatch(path, document{"metadata": document{"finalizers": nil}})
	if answer := r.do(request{method: http.MethodGet, path: path}); answer.Code != http.StatusNotFound {
		r.w.fail(plan.CannotWrite, "%s has deleted %s, and gets %d for it", r.Number(), name, answer.Code)
	}
}

func (r *replica) mustPatch(path string, patch document) {
	r.mustSucceed(r.do(edit(http.MethodPatch, path, patch)))
}

func (r *replica) mustSucceed(answer response) {
	if err := answer.err(); err != nil {
		r.w.fail(plan.CannotWrite, "%s: %v", r.Number(), err)
	}
}

// writeAtRandom makes one write, which may be gated.
func (r *replica) writeAtRandom() {
	const maxObjects = 4
	w := r.w
	names := w.names()
	if len(names) < maxObjects {
		anything := w.oneIn(3)
		_ = r.create(func(s slot, content any) bool {
			return !w.oneIn(4) && (anything || w.since(s.field, content) == 0)
		})
		return
	}
	name := plan.Pick(w.random, names)
	s := plan.Pick(w.random, r.slots())
	f, _ := r.Field(s.field)
	switch {
	case w.oneIn(30):
		w.note("  %s: deletes %s", r.Number(), name)
		r.remove(name)
		delete(w.objects, name)
	case w.oneIn(10):
		w.must(r.set(name, s, nil))
	default:
		_ = r.set(name, s, w.newContent(f, w.objects[name][s].content))
	}
}
