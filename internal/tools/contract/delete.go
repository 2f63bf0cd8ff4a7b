package contract

import (
	"net/http"
	"net/url"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const propagationFix = "In Delete, add the finalizer for options.PropagationPolicy, and hold the object until the " +
	"garbage collector removes it. With the generic registry, leave --enable-garbage-collector on."

var deleteDryRun = metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}

var deleteRules = []rule{{
	name: "Delete", verbs: []string{"delete"}, needs: []string{"Create", "GetMissing"},
	reference: "deletes the object",
	breaks:    "kubectl delete and namespace deletion wait for ever.",
	fix:       "Remove the object in Delete.",
	run:       func(t *ruleRun) { t.remove(t.create()) },
}, {
	name: "DeleteMissing", needs: []string{"Delete"},
	reference: "answers 404 NotFound",
	breaks:    "Clients cannot tell that the object is already gone. After an error, controllers retry for ever.",
	fix:       "Return apierrors.NewNotFound from Delete, unwrapped.",
	run: func(t *ruleRun) {
		if a := t.delete(t.newRef(), metav1.DeleteOptions{}); a.Code != http.StatusNotFound {
			t.find(a.OK(), a.String()+", and no such object exists", t.rule.reference)
		}
	},
}, {
	name: "DeleteDryRun", needs: []string{"Delete"}, refusable: true,
	reference: "deletes nothing", breaks: dryRunClients, fix: dryRunFix,
	run: func(t *ruleRun) {
		o := t.create()
		t.wantUntouched(t.must(t.delete(refOf(o), deleteDryRun)), o)
	},
}}

var finalizerRules = []rule{{
	name: "DeleteUIDPrecondition", needs: []string{"UID"},
	reference: "answers 409 Conflict to another UID, and accepts the object's own",
	breaks:    "The garbage collector deletes a new object that has the name of an old one.",
	fix:       "In Delete, return apierrors.NewConflict if options.Preconditions names another UID.",
	run: func(t *ruleRun) {
		o := t.create()
		t.wantConflict(t.delete(refOf(o), *metav1.NewPreconditionDeleteOptions(string(otherUID))), o)
		t.must(t.delete(refOf(o), *metav1.NewPreconditionDeleteOptions(string(o.GetUID()))))
	},
}, {
	name: "DeleteVersionPrecondition", needs: []string{"Delete", "ResourceVersion"},
	reference: "answers 409 Conflict to an old resourceVersion",
	breaks:    "The garbage collector deletes an object that has gained another owner since it looked.",
	fix:       "In Delete, return apierrors.NewConflict if options.Preconditions names another resourceVersion.",
	run: func(t *ruleRun) {
		old := t.create()
		current := t.change(old, "new")
		t.wantConflict(t.delete(refOf(old), *metav1.NewRVDeletionPrecondition(old.GetResourceVersion())), current)
	},
}, {
	name: "Finalizer", needs: []string{"Delete", "Update"}, refusable: true,
	reference: "keeps an object that has a finalizer, and sets its deletionTimestamp",
	breaks:    "Controllers never get to clean up, so what the object stands for leaks.",
	fix:       "Store metadata.finalizers. While there are any, Delete only sets metadata.deletionTimestamp.",
	run:       func(t *ruleRun) { t.terminating() },
}, {
	name: "FinalizerRemoval", needs: []string{"Finalizer"},
	reference: "deletes a terminating object when its last finalizer is removed",
	breaks:    "The object stays for ever, and so does its namespace.",
	fix:       "In Update, delete the object if registry.ShouldDeleteDuringUpdate says so.",
	run:       func(t *ruleRun) { t.finalize(t.terminating()) },
}, {
	name: "DeletionIsFinal", needs: []string{"Finalizer"},
	reference: "keeps the deletionTimestamp",
	breaks:    "kubectl replace brings back an object whose controller has already cleaned up after it.",
	fix:       "Call rest.BeforeUpdate, which keeps the deletionTimestamp.",
	run: func(t *ruleRun) {
		r := t.terminating()
		a := t.put(r, nil, withValue("new"), func(o *object) { o.SetDeletionTimestamp(nil) })
		a.Request.Note = "of a terminating object, with no deletionTimestamp"
		if a.OK() && !deleted(t.await(a, r, hasValue("new"))) {
			t.reportMismatch(a, "the object is no longer terminating")
		}
	},
}, {
	name: "DeleteOrphan", verbs: []string{"list", "watch"}, needs: []string{"FinalizerRemoval"}, refusable: true,
	reference: "holds the object with the finalizer orphan",
	breaks:    "After kubectl delete --cascade=orphan, the garbage collector deletes the dependents that should stay.",
	fix:       propagationFix,
	run:       func(t *ruleRun) { t.propagate(metav1.DeletePropagationOrphan, metav1.FinalizerOrphanDependents) },
}, {
	name: "DeleteForeground", verbs: []string{"list", "watch"}, needs: []string{"DeleteOrphan"}, minor: true,
	reference: "holds the object with the finalizer foregroundDeletion",
	breaks:    "Argo CD and kubectl delete --cascade=foreground go on while the dependents still exist.",
	fix:       propagationFix,
	run:       func(t *ruleRun) { t.propagate(metav1.DeletePropagationForeground, metav1.FinalizerDeleteDependents) },
}}

var collectionRules = []rule{{
	name: "DeleteCollection", verbs: []string{"deletecollection"}, needs: []string{"Delete", "ListLabelSelector"},
	reference: "deletes every selected object",
	breaks:    "Namespace deletion never finishes.",
	fix:       "In DeleteCollection, delete each object that List returns for listOptions.",
	run: func(t *ruleRun) {
		objects := []*object{t.create(), t.create()}
		a := t.must(t.deleteCollection(t.selector(), metav1.DeleteOptions{}))
		for _, o := range objects {
			t.await(a, refOf(o), deleted)
		}
	},
}, {
	name: "DeleteCollectionSelector", needs: []string{"DeleteCollection", "ListFieldSelector"},
	reference: "deletes only what the selector matches",
	breaks:    "A client that deletes by selector deletes other objects too.",
	fix:       "In DeleteCollection, apply both listOptions.LabelSelector and listOptions.FieldSelector.",
	run: func(t *ruleRun) {
		bystander := t.create()
		t.create(withValue("new"))
		t.wantUntouched(t.must(t.deleteCollection(t.selector(valueLabel+"=new"), metav1.DeleteOptions{})), bystander)
		query := t.selector()
		query.Set("fieldSelector", "metadata.name="+t.create().GetName())
		t.wantUntouched(t.must(t.deleteCollection(query, metav1.DeleteOptions{})), bystander)
	},
}, {
	name: "DeleteCollectionNamespace", needs: []string{"DeleteCollection", "ListNamespace"},
	reference: "deletes only in that namespace",
	breaks:    "Deleting any namespace deletes the objects of all others.",
	fix:       "In DeleteCollection, delete only in request.NamespaceValue(ctx).",
	run: func(t *ruleRun) {
		bystander := t.createAs(t.newRefIn(t.secondaryNamespace()))
		t.wantUntouched(t.must(t.deleteCollection(t.selector(), metav1.DeleteOptions{})), bystander)
	},
}, {
	name: "DeleteCollectionDryRun", needs: []string{"DeleteCollection", "DeleteDryRun"}, refusable: true,
	reference: "deletes nothing",
	breaks:    "A client that previews the deletion loses the objects.",
	fix:       "In DeleteCollection, pass the options on to each delete.",
	run: func(t *ruleRun) {
		o := t.create()
		t.wantUntouched(t.must(t.deleteCollection(t.selector(), deleteDryRun)), o)
	},
}, {
	name: "DeleteCollectionFinalizer", needs: []string{"DeleteCollection", "Finalizer"},
	reference: "keeps an object that has a finalizer, and sets its deletionTimestamp",
	breaks:    "When a namespace is deleted, controllers never get to clean up.",
	fix:       "In DeleteCollection, delete each object as Delete does.",
	run: func(t *ruleRun) {
		r := refOf(t.create(withFinalizer))
		t.wantHeld(t.must(t.deleteCollection(t.selector(), metav1.DeleteOptions{})), r)
	},
}}

func (t *ruleRun) deleteCollection(query url.Values, options metav1.DeleteOptions) response {
	if !t.Disposable {
		t.skip("skewcheck deletes no collection in a cluster, because a faulty server might delete other objects too")
	}
	r := deleteRequest(t.collection(t.primaryNamespace()), options)
	r.Query = query
	return t.send(r)
}

// terminating returns a deleted object that a finalizer holds.
func (t *ruleRun) terminating() ref {
	r := refOf(t.create(withFinalizer))
	t.wantHeld(t.must(t.delete(r, metav1.DeleteOptions{})), r)
	return r
}

func (t *ruleRun) wantHeld(deletion response, r ref) {
	if t.await(deletion, r, deleted) == nil {
		t.reportMismatch(deletion, "the object is gone although it had a finalizer")
	}
}

// finalize removes the finalizer from a terminating object, and returns when that is gone.
func (t *ruleRun) finalize(r ref) {
	a := t.must(t.put(r, nil, withoutFinalizers))
	a.Request.Note = "removing the finalizer of a terminating object"
	switch o := t.waitForDeletion(r); {
	case o == nil:
	case len(edited(o, withoutFinalizers).GetFinalizers()) > 0:
		t.requireTime()
		t.skip("the finalizers %v hold the object, perhaps for lack of a controller", o.GetFinalizers())
	default:
		t.reportMismatch(a, "the object still exists after %s", t.ChangeTimeout)
	}
}

// propagate looks at the answer first, because a running garbage collector soon removes the finalizer.
func (t *ruleRun) propagate(policy metav1.DeletionPropagation, want string) {
	r := refOf(t.create())
	a := t.must(t.delete(r, metav1.DeleteOptions{PropagationPolicy: &policy}))
	if slices.Contains(a.object().GetFinalizers(), want) {
		return
	}
	if o := t.await(a, r, deleted); o == nil || !slices.Contains(o.GetFinalizers(), want) {
		t.reportMismatch(a, "the object does not get the finalizer %s", want)
	}
}
