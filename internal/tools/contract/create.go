package contract

import (
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/skewsafe/skewsafe/internal/tools/checks"
)

var createRules = []rule{{
	name: "GetMissing", verbs: []string{"get"},
	only:      func(s *subject) bool { return s.writable() || s.verbs.Has("list") },
	reference: "answers 404 NotFound",
	breaks:    "kubectl apply and Helm cannot create the object, and the garbage collector never sees it go.",
	fix:       "Return apierrors.NewNotFound from Get, unwrapped. A plain error becomes a 500.",
	run:       getMissing,
}, {
	name: "Create", only: (*subject).writable,
	reference: "stores the object, and returns it",
	breaks:    "Every client that creates an object loses it.",
	fix:       "Store the object in Create under its name and the request's namespace, and return what was stored.",
	run:       create,
}, {
	name: "Labels", needs: []string{"Create"},
	reference: "keeps them",
	breaks:    "Selectors, Helm and Argo CD find their objects by label.",
	fix:       "Store metadata.labels, and return them.",
	run: func(t *ruleRun) {
		if o, a := t.get(refOf(t.create())); !hasValue("old")(o) {
			t.reportMismatch(a, "the labels with which the object was created are missing")
		}
	},
}, {
	name: "Annotations", needs: []string{"Create"},
	reference: "keeps them",
	breaks:    "kubectl apply cannot remove fields, and Helm refuses to upgrade the object.",
	fix:       "Store metadata.annotations, and return them.",
	run: func(t *ruleRun) {
		created := t.create(func(o *object) {
			o.SetAnnotations(labels.Merge(o.GetAnnotations(), labels.Set{"skewcheck": t.id}))
		})
		if o, a := t.get(refOf(created)); o == nil || o.GetAnnotations()["skewcheck"] != t.id {
			t.reportMismatch(a, "the annotations with which the object was created are missing")
		}
	},
}, {
	name: "OwnerReferences", needs: []string{"Create"}, refusable: true,
	reference: "keeps them",
	breaks:    "The garbage collector never deletes the object, and its controller does not recognize it.",
	fix:       "Store metadata.ownerReferences, and return them.",
	run:       ownerReferences,
}, {
	name: "CreateExisting", needs: []string{"Labels"},
	reference: "answers 409 AlreadyExists, and keeps the first object",
	breaks:    "Clients overwrite each other's objects, or retry for ever because IsAlreadyExists is false.",
	fix:       "Return apierrors.NewAlreadyExists from Create if the name is taken.",
	run: func(t *ruleRun) {
		o := t.create()
		a := t.post(refOf(o), nil, withValue("new"))
		a.Request.Note = "with a name that is taken"
		if a.Code != http.StatusConflict || a.Status().Reason != metav1.StatusReasonAlreadyExists {
			t.reportMismatch(a, "its reason is not AlreadyExists")
		}
		t.wantUntouched(a, o)
	},
}, {
	name: "CreateDryRun", needs: []string{"Create", "GetMissing"}, refusable: true,
	reference: "stores nothing", breaks: dryRunClients, fix: dryRunFix,
	run: func(t *ruleRun) {
		r := t.newRef()
		t.wantAbsent(t.must(t.post(r, dryRun)), r)
	},
}, {
	name: "GenerateName", needs: []string{"Create"}, refusable: true,
	reference: "stores each object under a new name with that prefix",
	breaks:    "Controllers that name their objects with generateName cannot create them, or overwrite them.",
	fix:       "If the name is empty in Create, set it with names.SimpleNameGenerator.GenerateName.",
	run:       generateName,
}, {
	name: "CreateValidation", needs: []string{"Labels"}, minor: true,
	reference: "answers 422 Invalid",
	breaks:    "No selector can name that label, and tools that copy the metadata elsewhere fail.",
	fix:       "Call rest.BeforeCreate, which validates the metadata.",
	run: func(t *ruleRun) {
		a := t.post(t.newRef(), nil, withValue("not a label value"))
		a.Request.Note = "with an invalid label"
		if a.Code/100 != 4 {
			t.reportMismatch(a, "")
		}
	},
}, {
	name: "NamespacedNames", needs: []string{"Labels", "GetMissing"}, only: isNamespaced,
	reference: "keeps the objects of each namespace apart",
	breaks:    "Users read and overwrite the objects of namespaces to which they have no access.",
	fix:       "Key objects by request.NamespaceValue(ctx) as well as by name.",
	run: func(t *ruleRun) {
		o := t.create()
		twin := t.track(ref{t.secondaryNamespace(), o.GetName()})
		if a := t.send(request{Path: t.path(twin)}); a.Code != http.StatusNotFound {
			t.reportMismatch(a, "that name exists only in another namespace")
		}
		t.wantUntouched(t.must(t.post(twin, nil, withValue("new"))), o)
	},
}, {
	name: "Protobuf", needs: []string{"Create"},
	reference: "answers in JSON",
	breaks:    "The namespace controller and the garbage collector prefer protobuf when they delete.",
	fix:       checks.ProtobufFix,
	run:       protobuf,
}}

// freshGet judges the gets that the other rules made after their writes.
var freshGet = rule{
	name: "FreshGet", needs: []string{"Create"},
	reference: "shows every finished write to a get without a resourceVersion",
	breaks:    "kubectl, Helm and controllers that read what they wrote act on stale data.",
	fix:       "Read from the backend in Get, and not from a cache, unless options.ResourceVersion is set.",
	run: func(t *ruleRun) {
		if t.staleGet != nil {
			t.reportMismatch(*t.staleGet, "shows the write only later")
		}
	},
}

func getMissing(t *ruleRun) {
	r := ref{name: t.prefix() + "missing"}
	if t.namespaced {
		r.namespace = metav1.NamespaceDefault
	}
	// A server may refuse a name that cannot be one of its own.
	if a := t.send(request{Path: t.path(r)}); a.Code/100 != 4 {
		t.reportMismatch(a, "no such object exists")
	}
}

func create(t *ruleRun) {
	if !t.Disposable && !t.verbs.Has("delete") {
		t.skip("the resource has no delete verb, so skewcheck could not clean up")
	}
	r := t.newRef()
	a := t.post(r, nil)
	switch {
	case a.OK():
	case t.example == nil:
		// Hand-written validation often returns a plain error, so even a 500 may only be a refusal.
		t.skip("the server refuses an object that has only a name, with %d %.300q. Give a valid %s with --objects",
			a.Code, a.Status().Message, t.kind)
	case a.Code/100 == 4:
		t.abandon("the server refuses the %s from --objects: %s", t.kind, a)
	}
	if name := t.must(a).object().GetName(); name != r.name && name != "" {
		t.strays = append(t.strays, fmt.Sprintf("%s that the server named %q", t.subject, name))
		t.skip("the server chooses names itself: it named %s %q", r.name, name)
	}
	if refOf(a.object()) != r {
		t.reportMismatch(a, "the answer is not the object")
	}
	t.await(a, r, exists)
}

// protobuf fails only if an empty list cannot be encoded. The error for an object comes after the delete has taken
// effect, so the controllers succeed when they try again.
func protobuf(t *ruleRun) {
	get := func(path string) response {
		const accept = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
		return t.send(request{Path: path, Accept: accept, Note: "preferring protobuf"})
	}
	if t.namespaced && t.verbs.HasAll("list", "deletecollection") {
		if a := get(t.collection(t.secondaryNamespace())); a.Code == http.StatusNotAcceptable {
			t.reportMismatch(a, "namespace deletion needs that empty list to finish")
		}
	}
	if a := get(t.path(refOf(t.create()))); !a.OK() {
		t.find(true, a.String()+", so deletes report errors although they take effect", t.rule.reference)
	}
}

// ownerReferences names an owner that exists, or a running garbage collector would delete the object.
func ownerReferences(t *ruleRun) {
	namespace := t.namespaces[0]
	owner := metav1.OwnerReference{APIVersion: "v1", Kind: "Namespace", Name: namespace.Name, UID: namespace.UID}
	created := t.create(func(o *object) { o.SetOwnerReferences([]metav1.OwnerReference{owner}) })
	isOwner := func(other metav1.OwnerReference) bool { return reflect.DeepEqual(other, owner) }
	if o, a := t.get(refOf(created)); o == nil || !slices.ContainsFunc(o.GetOwnerReferences(), isOwner) {
		t.reportMismatch(a, "the ownerReferences with which the object was created are missing")
	}
}

func generateName(t *ruleRun) {
	var names []string
	for range 2 {
		a := t.post(ref{namespace: t.primaryNamespace()}, nil, func(o *object) { o.SetGenerateName(t.prefix()) })
		a.Request.Note = "with generateName and no name"
		o := t.must(a).object()
		suffix, ok := strings.CutPrefix(o.GetName(), t.prefix())
		if !ok || len(validation.IsDNS1123Label("x"+suffix+"x")) > 0 {
			t.strays = append(t.strays, fmt.Sprintf("%s that the server named %q", t.subject, o.GetName()))
			t.reportMismatch(a, "the object is named %q", o.GetName())
		}
		r := t.track(ref{t.primaryNamespace(), o.GetName()})
		if slices.Contains(names, r.name) {
			t.reportMismatch(a, "two objects are named %q", r.name)
		}
		names = append(names, r.name)
		t.await(a, r, exists)
	}
}
