package contract

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
)

// maxPages ends a list whose continue token never runs out.
const maxPages = 500

const selectorClients = "kubectl delete and controllers act on objects that they did not select, or miss some."

var listRules = []rule{{
	name: "List", verbs: []string{"list"}, needs: []string{"Labels"},
	reference: "lists each object as a get returns it",
	breaks:    "Informers and kubectl act on stale data, and the garbage collector misjudges owners.",
	fix:       "Serve List from the same data as Get, with the same metadata.",
	run:       list,
}, {
	name: "Table", needs: []string{"List"},
	reference: "returns a row for each object",
	breaks:    "kubectl get fails, or hides objects.",
	fix:       "Make ConvertToTable handle lists and single objects, or embed rest.NewDefaultTableConvertor.",
	run:       table,
}, {
	name: "ListNamespace", needs: []string{"List", "NamespacedNames"},
	reference: "lists one namespace, or all if the path names none",
	breaks:    "Users see the objects of other namespaces, or the garbage collector and quota see none.",
	fix:       "In List, filter by request.NamespaceValue(ctx), unless that is empty.",
	run: func(t *ruleRun) {
		here, there := t.create(), t.createAs(t.newRefIn(t.secondaryNamespace()))
		t.wantListed(t.list(t.primaryNamespace(), nil), here)
		t.wantListed(t.list("", nil), here, there)
	},
}, {
	name: "ListLabelSelector", needs: []string{"List"},
	reference: "lists exactly what the selector matches", breaks: selectorClients,
	fix: "In List, keep the objects for which options.LabelSelector.Matches is true.",
	run: func(t *ruleRun) {
		old, fresh := t.create(), t.create(withValue("new"), withLabel("skewcheck-extra", "true"))
		t.wantListed(t.list(t.primaryNamespace(), t.selector(valueLabel+"=new")), fresh)
		t.wantListed(t.list(t.primaryNamespace(), t.selector(valueLabel+"!=new")), old)
		t.wantListed(t.list(t.primaryNamespace(), t.selector(valueLabel+" in (new,other)")), fresh)
		t.wantListed(t.list(t.primaryNamespace(), t.selector("!skewcheck-extra")), old)
	},
}, {
	name: "ListFieldSelector", needs: []string{"List"},
	reference: "lists exactly what the selector matches",
	breaks:    "kubectl wait and kubectl delete select an object by name, and then wait for the wrong one.",
	fix:       "In List, match options.FieldSelector against generic.ObjectMetaFieldsSet.",
	run: func(t *ruleRun) {
		first, second := t.create(), t.create()
		t.wantListed(t.list(t.primaryNamespace(), byField("metadata.name="+first.GetName())), first)
		t.wantListed(t.list(t.primaryNamespace(), byField("metadata.name!="+first.GetName())), second)
		if t.namespaced {
			t.wantListed(t.list("", byField("metadata.namespace="+t.secondaryNamespace())))
		}
	},
}, {
	name: "ListPages", needs: []string{"ListLabelSelector"},
	reference: "returns each object once over all pages",
	breaks:    "kubectl and informers read in pages, so they miss objects or never finish.",
	fix:       "Ignore options.Limit, or return a continue token with each page that is not the last, and honor it.",
	run: func(t *ruleRun) {
		objects := []*object{t.create(), t.create(), t.create()}
		t.wantListed(t.listPages(func(*object) {}), objects...)
	},
}, {
	name: "ListPagesDuringWrites", needs: []string{"ListPages", "Delete"},
	reference: "returns each object once, although one was deleted between the pages",
	breaks:    "Informers miss objects, and treat them as deleted.",
	fix:       "Make the continue token name the last key, and not an offset.",
	run: func(t *ruleRun) {
		objects := []*object{t.create(), t.create(), t.create()}
		t.wantListed(t.listPages(t.remove), objects...)
	},
}, {
	name: "ListResourceVersion", verbs: []string{"watch"}, needs: []string{"List"},
	reference: "returns the resourceVersion from which a watch continues",
	breaks:    "Informers miss what is deleted between their list and their watch.",
	fix:       "Set the list's metadata.resourceVersion.",
	run: func(t *ruleRun) {
		t.create()
		if p := t.list(t.primaryNamespace(), nil); p.resourceVersion == "" || p.resourceVersion == "0" {
			t.reportMismatch(p.response, "the list's resourceVersion is %q", p.resourceVersion)
		}
	},
}, {
	name: "ListNotOlderThan", needs: []string{"ListResourceVersion"},
	reference: "returns a list that is at least that new",
	breaks:    "Informers list at resourceVersion 0, and then at the last that they saw. They fail or go back.",
	fix:       "In List, treat options.ResourceVersion as the oldest that the client accepts, or ignore it.",
	run: func(t *ruleRun) {
		o := t.create()
		t.list(t.primaryNamespace(), from("0"))
		listed := t.list(t.primaryNamespace(), nil)
		a := t.send(request{Path: t.collection(t.primaryNamespace()), Query: from(listed.resourceVersion)})
		if !a.unavailableVersion() {
			t.wantListed(t.pageOf(a), o)
		}
	},
}, {
	name: "ListExact", needs: []string{"ListResourceVersion"},
	reference: "returns the objects as they were at that resourceVersion",
	breaks:    "A client that reads a snapshot gets newer data, and cannot tell.",
	fix:       "Refuse resourceVersionMatch=Exact, or give the list the resourceVersion that it really has.",
	run:       listExact,
}, {
	name: "ReadOnlySelectors", verbs: []string{"list"}, only: func(s *subject) bool { return !s.writable() },
	reference: "lists nothing for a selector that matches nothing", breaks: selectorClients,
	fix: "In List, apply both options.LabelSelector and options.FieldSelector.",
	run: readOnlySelectors,
}}

// A page is the answer to a list.
type page struct {
	response
	resourceVersion, next string
	// items holds only the rule run's objects, and total counts all.
	items []*object
	total int
}

func byField(selector string) url.Values { return url.Values{"fieldSelector": {selector}} }

func (t *ruleRun) list(namespace string, query url.Values) page {
	return t.pageOf(t.send(request{Path: t.collection(namespace), Query: query}))
}

func (t *ruleRun) pageOf(a response) page {
	var list struct {
		Metadata metav1.ListMeta  `json:"metadata"`
		Items    []map[string]any `json:"items"`
	}
	if err := json.Unmarshal(t.must(a).Body, &list); err != nil {
		t.reportMismatch(a, "the answer is not a list: %v", err)
	}
	p := page{
		response: a, resourceVersion: list.Metadata.ResourceVersion, next: list.Metadata.Continue,
		total: len(list.Items),
	}
	for _, item := range list.Items {
		if o := (&object{Object: item}); t.owns(o) {
			p.items = append(p.items, o)
		}
	}
	return p
}

// wantListed ends the rule run unless the page has exactly those of the trial's objects.
func (t *ruleRun) wantListed(p page, want ...*object) {
	names := func(objects []*object) string {
		var all []string
		for _, o := range objects {
			all = append(all, o.GetName())
		}
		slices.Sort(all)
		return "[" + strings.Join(all, " ") + "]"
	}
	if names(p.items) != names(want) {
		t.reportMismatch(p.response, "it lists %s instead of %s", names(p.items), names(want))
	}
}

func list(t *ruleRun) {
	o := t.create()
	if t.holds("Update") {
		o = t.change(o, "new")
	}
	p := t.list(t.primaryNamespace(), nil)
	t.wantListed(p, o)
	listed := p.items[0]
	if refOf(listed) != refOf(o) || valueOf(listed) != valueOf(o) {
		t.reportMismatch(p.response, "the object's namespace or labels are not those that a get returned before")
	}
	if t.holds("UID") && listed.GetUID() != o.GetUID() {
		t.reportMismatch(p.response, "the object has the UID %q, but a get returns %q", listed.GetUID(), o.GetUID())
	}
}

func table(t *ruleRun) {
	const accept = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json"
	o := t.create()
	for _, path := range []string{t.collection(t.primaryNamespace()), t.path(refOf(o))} {
		a := t.must(t.send(request{Path: path, Accept: accept, Note: "as a Table"}))
		if !strings.Contains(string(a.Body), o.GetName()) {
			t.reportMismatch(a, "%s is not in it", o.GetName())
		}
	}
}

// listPages reads the rule run's objects one at a time, and calls between with the first before it goes on.
func (t *ruleRun) listPages(between func(first *object)) page {
	query := t.selector()
	query.Set("limit", "1")
	var items []*object
	for range maxPages {
		a := t.send(request{Path: t.collection(t.primaryNamespace()), Query: query})
		if a.Code == http.StatusGone && query.Has("continue") {
			t.skip("the continue token has expired, which makes clients list again: %s", a)
		}
		p := t.pageOf(a)
		if len(items) == 0 && len(p.items) > 0 {
			between(p.items[0])
		}
		items = append(items, p.items...)
		if p.next == "" || p.next == query.Get("continue") || len(items) > len(t.named) {
			p.items = items
			p.Request.Note = "the last of the pages"
			return p
		}
		query.Set("continue", p.next)
	}
	t.skip("the list has more than %d pages", maxPages)
	return page{}
}

// listExact accepts a refusal, and a list with another resourceVersion, which clients must check for.
func listExact(t *ruleRun) {
	o := t.create()
	then := t.list(t.primaryNamespace(), nil).resourceVersion
	t.create()
	query := url.Values{"resourceVersion": {then}, "resourceVersionMatch": {string(metav1.ResourceVersionMatchExact)}}
	a := t.send(request{Path: t.collection(t.primaryNamespace()), Query: query})
	if a.OK() && t.pageOf(a).resourceVersion == then {
		t.wantListed(t.pageOf(a), o)
	}
}

// readOnlySelectors uses the objects that the server has, because none can be created.
func readOnlySelectors(t *ruleRun) {
	all := t.send(request{Path: t.collection(""), Query: url.Values{"limit": {"1"}}})
	if !all.OK() || t.pageOf(all).total == 0 {
		t.skip("the resource is read-only, and lists no object")
	}
	for _, query := range []url.Values{t.selector(), byField("metadata.name=" + t.prefix() + "missing")} {
		a := t.send(request{Path: t.collection(""), Query: query})
		if !a.refused() && t.pageOf(a).total > 0 {
			t.reportMismatch(a, "it lists objects")
		}
	}
}
