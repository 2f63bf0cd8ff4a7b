package clientcompat

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

const noteAPI = "notes.example.com/v1"

// skewcheck's contract checks cover the rules that every API keeps. This test covers what is particular to keeping
// Notes in ConfigMaps.
func TestOwnStorageExample(t *testing.T) {
	hosts := []string{"1.29"}
	if controlplane.Matrix {
		hosts = []string{"1.22", "1.29", "1.34", controlplane.Current}
	}
	for _, minor := range controlplane.Hosts(hosts...) {
		t.Run(minor, func(t *testing.T) {
			t.Parallel()
			host := controlplane.StartHost(t, minor)
			host.StartOwnStorageExample(t)
			client, err := dynamic.NewForConfig(host.Config())
			controlplane.Must(t, err)
			notes := client.Resource(noteResource)
			for name, test := range map[string]func(noteCluster){
				"others":  otherConfigMapsAreOutOfReach,
				"watches": watchesStartWithTheExistingNotes,
				"writes":  concurrentWritesAllSucceed,
				"owners":  garbageCollectorFollowsOwners,
			} {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					c := noteCluster{cluster{t, host}, notes.Namespace(name)}
					c.kubectl("create namespace " + name)
					test(c)
				})
			}
		})
	}
}

type noteCluster struct {
	cluster
	notes dynamic.ResourceInterface
}

func (c noteCluster) apply(name, text string) (*unstructured.Unstructured, error) {
	body := fmt.Appendf(nil, "{apiVersion: %s, kind: Note, metadata: {name: %s}, text: %s}", noteAPI, name, text)
	return c.notes.Patch(c.t.Context(), name, types.ApplyPatchType, body, metav1.PatchOptions{FieldManager: "tester"})
}

func (c noteCluster) mustApply(name, text string) *unstructured.Unstructured {
	c.t.Helper()
	note, err := c.apply(name, text)
	controlplane.Must(c.t, err)
	return note
}

func otherConfigMapsAreOutOfReach(c noteCluster) {
	t, ctx := c.t, c.t.Context()
	c.create("v1", "ConfigMap", "note-unlabeled", "namespace: others")
	c.create("v1", "ConfigMap", "unprefixed", "namespace: others, labels: {notes.example.com/note: ''}")
	before := c.kubectl("get configmap note-unlabeled unprefixed -n others -o yaml")

	c.mustApply("own", "hello")
	if listed := c.kubectl("get notes -n others -o name"); listed != "note.notes.example.com/own\n" {
		t.Errorf("the Notes are %q", listed)
	}
	for _, name := range []string{"unlabeled", "unprefixed"} {
		if err := c.notes.Delete(ctx, name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
			t.Errorf("deleting %s: got %v", name, err)
		}
	}
	if _, err := c.apply("unlabeled", "mine"); !apierrors.IsAlreadyExists(err) {
		t.Errorf("applying over another ConfigMap: got %v", err)
	}
	controlplane.Must(t, c.notes.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	if c.exists("configmap/note-own -n others") {
		t.Error("the Note was not deleted")
	}
	if after := c.kubectl("get configmap note-unlabeled unprefixed -n others -o yaml"); after != before {
		t.Errorf("the other ConfigMaps changed:\n%s", after)
	}
}

func watchesStartWithTheExistingNotes(c noteCluster) {
	ctx, cancel := context.WithTimeout(c.t.Context(), controlplane.Timeout)
	defer cancel()
	c.mustApply("other", "unselected")
	c.mustApply("watched", "first")
	const newest = metav1.ResourceVersionMatchNotOlderThan
	for i, test := range []struct {
		options metav1.ListOptions
		want    []string
	}{
		{metav1.ListOptions{}, []string{"ADDED watched", "MODIFIED watched"}},
		{metav1.ListOptions{SendInitialEvents: new(false), ResourceVersionMatch: newest}, []string{"MODIFIED watched"}},
		{
			metav1.ListOptions{SendInitialEvents: new(true), ResourceVersionMatch: newest, AllowWatchBookmarks: true},
			[]string{"ADDED watched", "BOOKMARK true", "MODIFIED watched"},
		},
	} {
		test.options.FieldSelector = "metadata.name=watched"
		events, err := c.notes.Watch(ctx, test.options)
		// pkg/clientcompat refuses a streaming list while its probe takes long, as it can on a busy machine.
		for apierrors.IsInvalid(err) && strings.Contains(err.Error(), "not known to support") {
			events, err = c.notes.Watch(ctx, test.options)
		}
		controlplane.Must(c.t, err)
		c.mustApply("watched", fmt.Sprint("change", i))
		var got []string
		for event := range events.ResultChan() {
			object, ok := event.Object.(*unstructured.Unstructured)
			if !ok {
				c.t.Fatalf("%s: %v", event.Type, event.Object)
			}
			about := object.GetName() + object.GetAnnotations()[metav1.InitialEventsAnnotationKey]
			if got = append(got, fmt.Sprint(event.Type, " ", about)); len(got) == len(test.want) {
				break
			}
		}
		events.Stop()
		if !slices.Equal(got, test.want) {
			c.t.Errorf("watch %d: got %q, want %q", i, got, test.want)
		}
	}
}

func concurrentWritesAllSucceed(c noteCluster) {
	const writers = 8
	var group errgroup.Group
	for i := range writers {
		group.Go(func() error {
			if _, err := c.apply("shared", "same"); err != nil {
				return err
			}
			label := fmt.Appendf(nil, `{"metadata":{"labels":{"writer%d":"done"}}}`, i)
			_, err := c.notes.Patch(c.t.Context(), "shared", types.MergePatchType, label, metav1.PatchOptions{})
			return err
		})
	}
	controlplane.Must(c.t, group.Wait())
	note, err := c.notes.Get(c.t.Context(), "shared", metav1.GetOptions{})
	controlplane.Must(c.t, err)
	if len(note.GetLabels()) != writers {
		c.t.Errorf("the labels are %v", note.GetLabels())
	}
	if again := c.mustApply("shared", "same"); again.GetResourceVersion() != note.GetResourceVersion() {
		c.t.Errorf("an apply that changes nothing was stored:\n%v\n%v", note, again)
	}
}

// The garbage collector sees each Note twice, under one UID: as itself, and as its ConfigMap.
func garbageCollectorFollowsOwners(c noteCluster) {
	c.StartControllerManager(c.t, "--controllers=garbagecollector")
	for _, policy := range []string{"orphan", "foreground", "background"} {
		owner := c.create(noteAPI, "Note", policy, "namespace: owners")
		c.create(noteAPI, "Note", "of-"+policy, "namespace: owners, "+owner)
	}
	c.kubectl("delete note background -n owners")
	c.waitUntilGone("note/of-background -n owners") // The collector has now seen the earlier Notes too.
	for _, policy := range []string{"orphan", "foreground"} {
		c.kubectl("delete note -n owners " + policy + " --cascade=" + policy)
	}
	c.waitUntilGone("note/of-foreground -n owners")
	if owners := c.kubectl("get note of-orphan -n owners -o jsonpath={.metadata.ownerReferences}"); owners != "" {
		c.t.Errorf("the orphan's owners are %s", owners)
	}
}
