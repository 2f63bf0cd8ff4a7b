package contract

import (
	"net/url"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/skewsafe/skewsafe/internal/tools/checks"
)

const (
	staleInformers = "Informers, and so every controller, act on stale data until they list again."
	resumeFix      = "In Watch, send every change after options.ResourceVersion. If those are not all known, return " +
		"apierrors.NewResourceExpired."
)

var watchRules = []rule{{
	name: "Watch", verbs: []string{"watch"}, needs: []string{"List"},
	reference: "sends ADDED for a new object", breaks: staleInformers,
	fix: "Send an event to every open watch for each write.",
	run: func(t *ruleRun) { t.watchFromList(t.primaryNamespace(), nil).flush() },
}, {
	name: "WatchModified", needs: []string{"Watch", "Update"},
	reference: "sends MODIFIED with the new object", breaks: staleInformers,
	fix: "Send watch.Modified with a copy of the stored object for each update.",
	run: func(t *ruleRun) {
		o := t.create()
		t.watchFromList(t.primaryNamespace(), nil).expect(watch.Modified, t.change(o, "new"), hasValue("new"))
	},
}, {
	name: "WatchDeleted", needs: []string{"Watch", "Delete"},
	reference: "sends DELETED",
	breaks:    "kubectl delete hangs, informers keep the object, and the garbage collector keeps its dependents.",
	fix:       "Send watch.Deleted with the last state of the object.",
	run: func(t *ruleRun) {
		o := t.create()
		w := t.watchFromList(t.primaryNamespace(), nil)
		t.remove(o)
		w.expect(watch.Deleted, o, exists)
	},
}, {
	name: "WatchFinalizer", needs: []string{"WatchModified", "WatchDeleted", "FinalizerRemoval"},
	reference: "sends MODIFIED when a held object is deleted, and DELETED when its finalizer is removed",
	breaks:    "The controller never learns that it must clean up, or kubectl delete hangs.",
	fix:       "Send an event when Delete sets the deletionTimestamp, and when Update removes the object.",
	run: func(t *ruleRun) {
		w := t.watchFromList(t.primaryNamespace(), nil)
		o := t.current(t.terminating())
		w.expect(watch.Modified, o, deleted)
		t.finalize(refOf(o))
		w.expect(watch.Deleted, o, exists)
	},
}, {
	name: "WatchDryRun", needs: []string{"Watch", "CreateDryRun"},
	reference: "sends no event for a dry run",
	breaks:    "Controllers act on objects that do not exist.",
	fix:       "Send events only for writes that were stored.",
	run: func(t *ruleRun) {
		w := t.watchFromList(t.primaryNamespace(), nil)
		r := t.newRef()
		t.must(t.post(r, dryRun))
		w.flush()
		w.forbid(t.build(r), "was created only as a dry run")
	},
}, {
	name: "WatchRepeats", needs: []string{"Watch", "ListResourceVersion"},
	reference: "sends each change after that resourceVersion once, and nothing else",
	breaks:    "Informers go back to older states, and clients handle an event twice.",
	fix:       "In Watch, send the existing objects only if options.ResourceVersion is empty or 0, or if asked to.",
	run:       watchRepeats,
}, {
	name: "WatchResume", needs: []string{"WatchModified", "WatchDeleted", "ListResourceVersion"},
	reference: "sends every change since then, or 410 Gone",
	breaks:    "Informers miss what changes between their list and their watch, or while they reconnect.",
	fix:       resumeFix,
	run: func(t *ruleRun) {
		before := t.listAndChange()
		t.watch(t.primaryNamespace(), from(before.resourceVersion)).catchesUp(before, t.list(t.primaryNamespace(), nil))
	},
}, {
	name: "WatchFromEvent", needs: []string{"WatchResume", "WatchRepeats"},
	reference: "continues after the event that had that resourceVersion",
	breaks:    "An informer that reconnects handles old events again, and goes back to older states.",
	fix:       "Give the object in each event the resourceVersion of that change. That includes watch.Deleted.",
	run:       watchFromEvent,
}, {
	name: "WatchInitialEvents", needs: []string{"Watch"},
	reference: "starts with ADDED for each existing object",
	breaks:    "kubectl get --watch NAME, and clients that watch without a list, fail or miss objects.",
	fix: "In Watch, first send the existing objects if options.ResourceVersion is empty or 0. From v0.34, " +
		"k8s.io/apiserver sets SendInitialEvents on such a watch, so do not refuse it or pass it on.",
	run: func(t *ruleRun) {
		o := t.create()
		t.watch(t.primaryNamespace(), nil).expect(watch.Added, o, exists)
		t.watch(t.primaryNamespace(), from("0")).expect(watch.Added, o, exists)
	},
}, {
	name: "WatchBookmarks", needs: []string{"WatchInitialEvents"}, minor: true,
	reference: "sends bookmarks only with allowWatchBookmarks",
	breaks:    "Clients that did not ask for one take it for an object without a name.",
	fix:       "Send watch.Bookmark only if options.AllowWatchBookmarks is set.",
	run: func(t *ruleRun) {
		w := t.watch(t.primaryNamespace(), nil)
		w.flush()
		if slices.ContainsFunc(w.seen, func(e event) bool { return e.Type == watch.Bookmark }) {
			t.reportMismatch(w.response, "it sends a BOOKMARK")
		}
	},
}, {
	name: "StreamingList", needs: []string{"Watch"},
	reference: "sends each existing object and then the bookmark k8s.io/initial-events-end, or refuses",
	breaks: "Informers of client-go v0.35 and later never sync, or sync without some objects. That stalls garbage " +
		"collection and quota for the whole cluster.",
	fix: checks.WatchListFix,
	run: streamingList,
}, {
	name: "WatchTimeout", needs: []string{"Watch"}, minor: true,
	reference: "ends the watch after timeoutSeconds",
	breaks:    "Informers rely on it to replace a watch that has silently stopped.",
	fix:       "End the watch when its context ends.",
	run: func(t *ruleRun) {
		w := t.watch(t.primaryNamespace(), url.Values{"timeoutSeconds": {"1"}})
		ended := func() bool { return w.closed || !w.response.OK() }
		w.until(ended) // Wait twice, because one ChangeTimeout may be shorter than timeoutSeconds.
		if !w.until(ended) {
			t.reportMismatch(w.response, "it is still open after %s", 2*t.ChangeTimeout)
		}
	},
}}

var watchSelectorRules = []rule{{
	name: "WatchNamespace", needs: []string{"Watch", "ListNamespace"},
	reference: "watches one namespace, or all if the path names none",
	breaks:    "Users see the objects of other namespaces, or the garbage collector and quota see no change.",
	fix:       "In Watch, filter by request.NamespaceValue(ctx), unless that is empty.",
	run: func(t *ruleRun) {
		one, all := t.watchFromList(t.primaryNamespace(), nil), t.watchFromList("", nil)
		o := t.createAs(t.newRefIn(t.secondaryNamespace()))
		all.expect(watch.Added, o, exists)
		one.flush()
		one.forbid(o, "is in another namespace")
	},
}, {
	name: "WatchLabelSelector", needs: []string{"Watch", "ListLabelSelector"},
	reference: "sends events only for what the selector matches",
	breaks:    "Controllers act on objects that they did not select.",
	fix:       "In Watch, filter events by options.LabelSelector.",
	run: func(t *ruleRun) {
		w := t.watchFromList(t.primaryNamespace(), t.selector(valueLabel+"=new"))
		o := t.create()
		w.flush(withValue("new"))
		w.forbid(o, "does not match")
	},
}, {
	name: "WatchSelectorChange", needs: []string{"WatchLabelSelector", "WatchModified", "WatchDeleted"},
	reference: "sends ADDED when an object starts to match, and DELETED when it stops",
	breaks:    "An informer with a selector keeps an object that no longer matches.",
	fix:       "In Watch, match the selector against both the old and the new object of each update.",
	run: func(t *ruleRun) {
		o := t.create()
		w := t.watchFromList(t.primaryNamespace(), t.selector(valueLabel+"=new"))
		t.change(o, "new")
		// Informers take MODIFIED for an unknown object as ADDED.
		added := func() bool { return w.find(watch.Added, o, exists) >= 0 || w.find(watch.Modified, o, exists) >= 0 }
		if !w.until(added) {
			w.lacks("the ADDED event for " + o.GetName())
		}
		w.expect(watch.Deleted, t.change(o, "other"), exists)
	},
}, {
	name: "WatchFieldSelector", needs: []string{"Watch", "ListFieldSelector"},
	reference: "sends events only for what the selector matches",
	breaks:    "kubectl wait and kubectl delete take another object's event for the one that they wait for.",
	fix:       "In Watch, filter events by options.FieldSelector.",
	run: func(t *ruleRun) {
		r := t.newRef()
		w := t.watchFromList(t.primaryNamespace(), byField("metadata.name="+r.name))
		other := t.create()
		w.expect(watch.Added, t.createAs(r), exists)
		w.forbid(other, "does not match")
	},
}}

// watchAfterRestart does not require that objects outlive the restart, only that watchers learn what became of them.
var watchAfterRestart = rule{
	name: "WatchAfterRestart", needs: []string{"WatchResume"},
	reference: "sends every change since then, or 410 Gone, also after a restart",
	breaks:    "After each rollout of the server, informers silently miss changes.",
	fix:       resumeFix + " Do not use a resourceVersion again after a restart.",
	run: func(t *ruleRun) {
		if t.Restart == nil {
			t.skip("skewcheck does not restart a server that it did not start")
		}
		before := t.listAndChange()
		t.afterRestart = func() {
			t.create()
			w := t.watch(t.primaryNamespace(), from(before.resourceVersion))
			w.response.Request.Note = "with a resourceVersion from before a restart"
			w.catchesUp(before, t.list(t.primaryNamespace(), nil))
		}
	},
}

func from(resourceVersion string) url.Values {
	return url.Values{"resourceVersion": {resourceVersion}}
}

// listAndChange returns a list, after which one object is created, one changed and one deleted.
func (t *ruleRun) listAndChange() page {
	changed, removed := t.create(), t.create()
	before := t.list(t.primaryNamespace(), nil)
	t.create()
	t.change(changed, "new")
	t.remove(removed)
	return before
}

func watchRepeats(t *ruleRun) {
	listed := t.create()
	w := t.watchFromList(t.primaryNamespace(), nil)
	w.flush()
	w.flush()
	if w.find(watch.Added, listed, exists) >= 0 {
		t.reportMismatch(w.response, "it sends ADDED for %s, which was in the list at that resourceVersion",
			listed.GetName())
	}
	for i, e := range w.seen {
		if e.Type == watch.Added && w.find(watch.Added, e.object, exists) < i {
			t.reportMismatch(w.response, "it sends ADDED for %s twice", e.object.GetName())
		}
	}
}

// watchFromEvent resumes after a deletion, whose event is the one that most often has an old resourceVersion.
func watchFromEvent(t *ruleRun) {
	removed := t.create()
	w := t.watchFromList(t.primaryNamespace(), nil)
	earlier := t.create()
	t.remove(removed)
	resumed := t.watch(t.primaryNamespace(), from(w.expect(watch.Deleted, removed, exists).object.GetResourceVersion()))
	resumed.response.Request.Note = "with the resourceVersion of a DELETED event"
	resumed.flush()
	if resumed.find(watch.Added, earlier, exists) >= 0 || resumed.find(watch.Deleted, removed, exists) >= 0 {
		t.reportMismatch(resumed.response, "it repeats events up to that one")
	}
}

func streamingList(t *ruleRun) {
	objects := []*object{t.create(), t.create()}
	w := t.watch(t.primaryNamespace(), url.Values{
		"sendInitialEvents":    {"true"},
		"resourceVersionMatch": {string(metav1.ResourceVersionMatchNotOlderThan)},
		"allowWatchBookmarks":  {"true"},
	})
	isEnd := func(e event) bool {
		return e.Type == watch.Bookmark && e.object.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true"
	}
	if !w.until(func() bool { return slices.ContainsFunc(w.seen, isEnd) }) {
		if !w.response.OK() || w.closed && len(w.seen) == 0 {
			return // informers fall back to a list
		}
		w.lacks("the bookmark")
	}
	for _, o := range objects {
		if w.find(watch.Added, o, exists) < 0 {
			t.reportMismatch(w.response, "the bookmark comes before %s", o.GetName())
		}
	}
	if w.seen[len(w.seen)-1].object.GetResourceVersion() == "" {
		t.reportMismatch(w.response, "the bookmark has no resourceVersion")
	}
	w.flush()
}
