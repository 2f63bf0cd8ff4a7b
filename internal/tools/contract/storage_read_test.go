package contract

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	endpoints "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/rest"
)

// matcher applies the namespace and the selectors, with the faults that the method has.
func (s *storage) matcher(ctx context.Context, method string, o *internalversion.ListOptions) func(*Thing) bool {
	namespace := endpoints.NamespaceValue(ctx)
	anyNamespace := namespace == "" && !s.has(method+" needs a namespace") || s.has(method+" ignores the namespace")
	anyLabels := o.LabelSelector == nil || s.has(method+" ignores the label selector") ||
		s.has(method+" knows only equality") && strings.ContainsAny(o.LabelSelector.String(), "!(")
	anyFields := o.FieldSelector == nil || s.has(method+" ignores the field selector")
	return func(thing *Thing) bool {
		return thing != nil && (anyNamespace || thing.Namespace == namespace) &&
			(anyLabels || o.LabelSelector.Matches(labels.Set(thing.Labels))) &&
			(anyFields || o.FieldSelector.Matches(generic.ObjectMetaFieldsSet(&thing.ObjectMeta, true)))
	}
}

// selected returns copies, ordered by key. The caller holds the lock.
func (s *storage) selected(matches func(*Thing) bool) []Thing {
	var selected []Thing
	for _, key := range slices.Sorted(maps.Keys(s.objects)) {
		if matches(s.objects[key]) {
			selected = append(selected, *s.objects[key].clone())
		}
	}
	return selected
}

func (s *storage) List(ctx context.Context, o *internalversion.ListOptions) (runtime.Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := &ThingList{Items: s.selected(s.matcher(ctx, "List", o))}
	list.ResourceVersion = strconv.Itoa(s.revision)
	switch exact := o.ResourceVersionMatch == metav1.ResourceVersionMatchExact; {
	case exact && s.has("List echoes an exact resourceVersion"):
		list.ResourceVersion = o.ResourceVersion
	case exact && !s.has("List ignores resourceVersionMatch"):
		return nil, apierrors.NewBadRequest("exact lists are not supported")
	case o.ResourceVersion != "" && s.has("List refuses a resourceVersion"):
		return nil, errPlain
	case s.has("List is empty"), o.ResourceVersion != "" && s.has("List serves any resourceVersion from a stale cache"):
		list.Items = nil
	case s.has("List has no resourceVersion"):
		list.ResourceVersion = ""
	}
	for i, thing := range list.Items {
		if s.has("List reads from a cache") {
			list.Items[i] = *s.first[s.key(thing.Namespace, thing.Name)].clone()
		}
		if s.has("List makes up UIDs") {
			list.Items[i].UID = otherUID
		}
	}
	if o.Limit > 0 && !s.has("List ignores the limit") {
		s.paginate(list, o)
	}
	return list, nil
}

func (s *storage) paginate(list *ThingList, o *internalversion.ListOptions) {
	offset, _ := strconv.Atoi(o.Continue)
	switch {
	case s.has("List continues from an offset"):
		list.Items = list.Items[min(offset, len(list.Items)):]
	case !s.has("List ignores the continue token"):
		returned := func(t Thing) bool { return s.key(t.Namespace, t.Name) <= o.Continue }
		list.Items = slices.DeleteFunc(list.Items, returned)
	}
	if len(list.Items) <= int(o.Limit) {
		return
	}
	list.Items = list.Items[:o.Limit]
	switch last := list.Items[o.Limit-1]; {
	case s.has("List continues from an offset"):
		list.Continue = strconv.Itoa(offset + len(list.Items))
	case !s.has("List returns no continue token"):
		list.Continue = s.key(last.Namespace, last.Name)
	}
}

func (s *storage) ConvertToTable(ctx context.Context, object, options runtime.Object) (*metav1.Table, error) {
	switch _, single := object.(*Thing); {
	case single && s.has("ConvertToTable takes only lists"):
		return nil, errPlain
	case s.has("ConvertToTable returns no rows"):
		return &metav1.Table{}, nil
	}
	return rest.NewDefaultTableConvertor(things.GroupResource()).ConvertToTable(ctx, object, options)
}

// announce tells the watches of a change. The caller holds the lock.
func (s *storage) announce(before, after *Thing) {
	s.history = append(s.history, change{s.revision, before, after})
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *storage) restart() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.history = nil
	if s.has("forgets its objects at a restart") || s.has("counts from 1 again after a restart") {
		clear(s.objects)
		s.revision++
	}
	if s.has("counts from 1 again after a restart") {
		s.revision = 1
	}
	if !s.has("Watch does not know that it lost its history") {
		s.compacted = s.revision
	}
	return nil
}

func (s *storage) Watch(ctx context.Context, o *internalversion.ListOptions) (watch.Interface, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	matches := s.matcher(ctx, "Watch", o)
	since, _ := strconv.Atoi(o.ResourceVersion)
	streaming := o.SendInitialEvents != nil && o.AllowWatchBookmarks
	switch {
	case streaming && s.has("Watch refuses a streaming list"),
		o.SendInitialEvents != nil && s.has("Watch refuses SendInitialEvents"):
		return nil, apierrors.NewBadRequest("sendInitialEvents is not supported")
	case since > 0 && (since < s.compacted || since < s.revision && s.has("Watch keeps no history, and says so")):
		return nil, apierrors.NewResourceExpired("too old resource version")
	}
	var pending []watch.Event
	initial := since == 0 && (streaming || !s.has("Watch sends no initial events"))
	if initial || s.has("Watch always sends initial events") {
		for _, thing := range s.selected(matches) {
			pending = append(pending, watch.Event{Type: watch.Added, Object: &thing})
		}
	}
	pending = s.withBookmark(pending, streaming)
	if since == 0 || s.has("Watch starts from now") {
		since = s.revision
	}

	events := make(chan watch.Event)
	go func() {
		for {
			s.mu.Lock()
			for _, c := range s.history {
				if c.revision > since {
					pending = append(pending, s.eventsOf(c, matches)...)
					since = c.revision
				}
			}
			changed := s.changed
			s.mu.Unlock()
			for ; len(pending) > 0; pending = pending[1:] {
				select {
				case events <- pending[0]:
				case <-ctx.Done():
					return
				}
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
		}
	}()
	return watch.NewProxyWatcher(events), nil
}

func (s *storage) withBookmark(initial []watch.Event, streaming bool) []watch.Event {
	thing := &Thing{}
	if !s.has("Watch sends a bookmark without a resourceVersion") {
		thing.ResourceVersion = strconv.Itoa(s.revision)
	}
	if streaming && !s.has("Watch sends a bookmark without the annotation") {
		thing.Annotations = map[string]string{metav1.InitialEventsAnnotationKey: "true"}
	}
	bookmark := watch.Event{Type: watch.Bookmark, Object: thing}
	switch {
	case !streaming && !s.has("Watch sends bookmarks unasked"), s.has("Watch sends no bookmark"):
		return initial
	case s.has("Watch sends the bookmark first"):
		return slices.Insert(initial, 0, bookmark)
	}
	return append(initial, bookmark)
}

func (s *storage) eventsOf(c change, matches func(*Thing) bool) []watch.Event {
	thing := cmp.Or(c.after, c.before).clone()
	e := watch.Event{Object: thing}
	switch was, is := matches(c.before), matches(c.after); {
	case was && is:
		e.Type = watch.Modified
	case is:
		e.Type = watch.Added
	case was && (c.after == nil || !s.has("Watch matches only the new object")):
		e.Type = watch.Deleted
	default:
		return nil
	}
	if e.Type == watch.Deleted && !s.has("Watch sends DELETED with the old resourceVersion") {
		thing.ResourceVersion = strconv.Itoa(c.revision)
	}
	switch {
	case s.has("Watch sends no " + string(e.Type)):
		return nil
	case e.Type == watch.Modified && s.has("Watch sends the old object"):
		e.Object = c.before.clone()
	case s.has("Watch sends each event twice"):
		return []watch.Event{e, *e.DeepCopy()}
	}
	return []watch.Event{e}
}
