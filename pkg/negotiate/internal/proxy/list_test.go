package proxy

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/tracker"
)

var configMaps = apis.API{Resource: "configmaps", Kind: "ConfigMap", Versions: []string{"v1"}}

const listFormat = `{"kind":"ConfigMapList","metadata":{"resourceVersion":"1"},"items":[%s]}`

func item(name, value string) string {
	return fmt.Sprintf(`{"metadata":{"name":%q,"resourceVersion":"1"},"data":{"a":%q}}`, name, value)
}

func TestPageMayBeLargerThanTheLimitOfAnItem(t *testing.T) {
	begin, end, _ := strings.Cut(listFormat, "%s")
	parts := []io.Reader{strings.NewReader(begin + item("first", ""))}
	const count = apis.MaxAnswer>>20 + 1
	for i := range count {
		parts = append(parts, io.LimitReader(spaces{}, 1<<20), strings.NewReader(","+item(fmt.Sprint(i), "")))
	}
	body := io.MultiReader(append(parts, strings.NewReader(end))...)
	page, err := decodeList(configMaps, "v1", responseOf(body), decodeObject)
	if err != nil || len(page.items) != count+1 {
		t.Fatalf("got %v, %v", page, err)
	}
}

func TestIncompleteListIsRefused(t *testing.T) {
	whole := fmt.Sprintf(listFormat, item("a", "")+","+item("b", ""))
	for length := range len(whole) {
		body := strings.NewReader(whole[:length])
		if page, err := decodeList(configMaps, "v1", responseOf(body), decodeObject); err == nil {
			t.Errorf("%s gave %d items", whole[:length], len(page.items))
		}
	}
}

func TestItemsAreCutOnlyAtTheirEnds(t *testing.T) {
	items := []string{item("a", `],"items":[{`), item("b", `\`), `{"items":[{"a":[1,2]},{}]}`}
	const format = `{"other":[1,2], "metadata":{"items":[3]}, "items" : [%s], "kind":"x"}`
	list := iotest.OneByteReader(strings.NewReader(fmt.Sprintf(format, " "+strings.Join(items, " ,\n"))))
	var got []string
	rest, err := cutItems(list, func(item []byte) error {
		got = append(got, string(item))
		return nil
	})
	if err != nil || !slices.Equal(got, items) || string(rest) != fmt.Sprintf(format, "") {
		t.Errorf("got %q and %s, %v", got, rest, err)
	}
}

// testStore records the names of the objects that it decodes.
type testStore struct {
	Store
	decodedNames []string
}

func newTestStore() *testStore {
	s := &testStore{}
	s.Objects = cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	s.Decode = func(data []byte) (runtime.Object, error) {
		object := &unstructured.Unstructured{}
		err := object.UnmarshalJSON(data)
		s.decodedNames = append(s.decodedNames, object.GetName())
		return object, err
	}
	return s
}

func (s *testStore) replaceWith(t *testing.T, items ...string) {
	t.Helper()
	s.decodedNames = nil
	body := strings.NewReader(fmt.Sprintf(listFormat, strings.Join(items, ",")))
	page, err := decodeList(configMaps, "v1", responseOf(body), s.decodeItem)
	if err != nil {
		t.Fatal(err)
	}
	if err := s.replace(&feed{list: page}); err != nil {
		t.Fatal(err)
	}
}

func TestOnlyChangedItemsAreDecodedAgain(t *testing.T) {
	s := newTestStore()
	s.replaceWith(t, item("same", "1"), item("edited", "1"), item("restored", "1"))
	if err := s.apply(watch.Deleted, Object{Name: cache.ObjectName{Name: "restored"}}); err != nil {
		t.Fatal(err)
	}
	s.replaceWith(t, item("same", "1"), item("edited", "2"), item("restored", "1"), item("new", "1"))
	if want := []string{"edited", "restored", "new"}; !slices.Equal(s.decodedNames, want) || s.Get("same") == nil {
		t.Errorf("decoded %v and holds %v, want %v decoded", s.decodedNames, s.Objects.ListKeys(), want)
	}
}

func TestObjectThatChangesOnlyInDiscardedFieldsIsKept(t *testing.T) {
	s := newTestStore()
	s.Decode = func([]byte) (runtime.Object, error) {
		return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, nil
	}
	s.replaceWith(t, item("a", "1"))
	s.Changed = func(_, _ runtime.Object) { t.Error("the store reports a change") }
	s.replaceWith(t, item("a", "2"))
}

func TestListKeepsOnlyTheSelectedItems(t *testing.T) {
	var items []string
	for _, name := range strings.Fields("a/named b/named a/everywhere b/everywhere c/labeled d/labeled c/other") {
		namespace, name, _ := strings.Cut(name, "/")
		const format = `{"metadata":{"namespace":%q,"name":%q,"resourceVersion":"1","labels":{"name":%[2]q}}}`
		items = append(items, fmt.Sprintf(format, namespace, name))
	}
	s := newTestStore()
	s.filter = NewFilter(tracker.Scope{Namespace: "a", Name: "named"}, tracker.Scope{Name: "everywhere"},
		tracker.Scope{Namespace: "c", Selector: "name=labeled"})
	s.replaceWith(t, items...)
	got := slices.Sorted(slices.Values(s.Objects.ListKeys()))
	if want := []string{"a/everywhere", "a/named", "b/everywhere", "c/labeled"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
