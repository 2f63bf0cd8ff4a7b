package contract

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"
	endpoints "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
)

// storage is hand-written storage in memory. It keeps the contract, except for the faults that it is given.
type storage struct {
	faults    []string
	onRequest func(*http.Request)
	// meeting lets racing writes wait for each other.
	meeting chan struct{}

	mu      sync.Mutex
	objects map[string]*Thing
	// first holds each object as it was created, and lagging what the next get returns by mistake.
	first, lagging map[string]*Thing
	// history holds the changes after the revision compacted. changed is closed at the next one.
	history             []change
	revision, compacted int
	changed             chan struct{}
}

type change struct {
	revision      int
	before, after *Thing
}

var (
	_ rest.StandardStorage = (*storage)(nil)

	errPlain    = errors.New("a plain error")
	errConflict = apierrors.NewConflict(things.GroupResource(), "", errPlain)
)

func newStorage(faults ...string) *storage {
	return &storage{
		faults: faults, meeting: make(chan struct{}), changed: make(chan struct{}), revision: 1,
		objects: map[string]*Thing{}, first: map[string]*Thing{}, lagging: map[string]*Thing{},
	}
}

func (s *storage) has(fault string) bool { return slices.Contains(s.faults, fault) }

func (s *storage) New() runtime.Object     { return &Thing{} }
func (s *storage) NewList() runtime.Object { return &ThingList{} }
func (s *storage) Destroy()                {}
func (s *storage) GetSingularName() string { return "thing" }
func (s *storage) NamespaceScoped() bool   { return !s.has("is cluster-scoped") }

func (s *storage) key(namespace, name string) string {
	if s.has("keys by name alone") {
		return name
	}
	return namespace + "/" + name
}

func (s *storage) keyIn(ctx context.Context, name string) string {
	return s.key(endpoints.NamespaceValue(ctx), name)
}

func (s *storage) notFound(fault, name string) error {
	if s.has(fault) {
		return errPlain
	}
	return apierrors.NewNotFound(things.GroupResource(), name)
}

func (s *storage) stored(key string) *Thing {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.objects[key]
}

func (s *storage) seed(namespace, name string) *Thing {
	s.mu.Lock()
	defer s.mu.Unlock()
	thing := &Thing{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: uuid.NewUUID()}}
	s.commit(s.key(namespace, name), thing, true)
	return thing
}

// commit stores an object, or deletes it for nil. Stored objects are never modified. The caller holds the lock.
func (s *storage) commit(key string, thing *Thing, announce bool) {
	before := s.objects[key]
	s.revision++
	delete(s.objects, key)
	if thing != nil {
		thing.ResourceVersion = strconv.Itoa(s.revision)
		s.dropMetadata(thing, before)
		s.objects[key] = thing
	}
	if before == nil {
		s.first[key] = thing
	}
	if announce {
		s.announce(before, thing)
	}
}

func (s *storage) dropMetadata(thing, before *Thing) {
	switch {
	case s.has("drops labels"):
		thing.Labels = nil
	case s.has("drops annotations"):
		thing.Annotations = nil
	case s.has("drops ownerReferences"):
		thing.OwnerReferences = nil
	case s.has("drops finalizers"):
		thing.Finalizers = nil
	case s.has("drops managedFields"):
		thing.ManagedFields = nil
	case s.has("drops the UID"):
		thing.UID = ""
	case s.has("drops the creationTimestamp"):
		thing.CreationTimestamp = metav1.Time{}
	case s.has("drops the resourceVersion"):
		thing.ResourceVersion = ""
	case s.has("Update keeps the resourceVersion") && before != nil:
		thing.ResourceVersion = before.ResourceVersion
	}
}

func (s *storage) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := s.keyIn(ctx, name)
	thing := cmp.Or(s.lagging[key], s.objects[key])
	delete(s.lagging, key)
	switch {
	case thing == nil && s.has("Get returns an empty object"):
		return &Thing{}, nil
	case thing == nil:
		return nil, s.notFound("Get returns a plain error", name)
	case options.ResourceVersion != "" && s.has("Get serves any resourceVersion from a stale cache"):
		return s.first[key].clone(), nil
	}
	return thing.clone(), nil
}

func (s *storage) Create(
	ctx context.Context, object runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions,
) (runtime.Object, error) {
	if s.has("Create skips admission") {
		admit = rest.ValidateAllObjectFunc
	}
	return s.create(ctx, object.(*Thing), admit, len(options.DryRun) > 0 && !s.has("Create ignores dryRun"))
}

func (s *storage) create(
	ctx context.Context, thing *Thing, admit rest.ValidateObjectFunc, dryRun bool,
) (runtime.Object, error) {
	rest.FillObjectMetaSystemFields(thing)
	if s.has("derives the UID from the name") {
		thing.UID = types.UID(thing.Name)
	}
	switch {
	case thing.Name != "", s.has("Create ignores generateName"):
	case s.has("Create takes generateName as the name"):
		thing.Name = thing.GenerateName + "x"
	case s.has("Create refuses generateName"):
		return nil, apierrors.NewBadRequest("a name is required")
	default:
		thing.Name = thing.GenerateName + rand.String(5)
	}
	if len(metavalidation.ValidateLabels(thing.Labels, nil)) > 0 && !s.has("Create skips validation") {
		return nil, apierrors.NewBadRequest("invalid labels")
	}
	if thing.Color == "" && s.has("requires a color") {
		return nil, apierrors.NewBadRequest("a color is required")
	}
	denial := admit(ctx, thing)
	if denial != nil && !s.has("Create stores before admission") {
		return nil, denial
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	key := s.keyIn(ctx, thing.Name)
	switch taken := s.objects[key] != nil; {
	case taken && s.has("Create returns a plain error"):
		return nil, errPlain
	case taken && s.has("Create returns Conflict"):
		return nil, errConflict
	case taken && !s.has("Create overwrites"):
		return nil, apierrors.NewAlreadyExists(things.GroupResource(), thing.Name)
	case dryRun && s.has("Create announces a dry run"):
		s.revision++
		s.announce(nil, thing.clone())
	case !dryRun && !s.has("Create stores nothing"):
		s.commit(key, thing, true)
	}
	thing = thing.clone()
	if s.has("Create returns an empty object") {
		thing = &Thing{}
	}
	if s.has("Create returns another UID") {
		thing.UID = uuid.NewUUID()
	}
	return thing, denial
}

func (s *storage) Update(
	ctx context.Context, name string, info rest.UpdatedObjectInfo, admitCreate rest.ValidateObjectFunc,
	admit rest.ValidateObjectUpdateFunc, applies bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	requestInfo, _ := endpoints.RequestInfoFrom(ctx)
	// method tells the faults of a PUT, of a PATCH and of a PUT to the status apart.
	method := map[string]string{"update": "Update", "patch": "Patch", "updatestatus": "Status"}[requestInfo.Verb+
		requestInfo.Subresource]
	dryRun := len(options.DryRun) > 0
	key := s.keyIn(ctx, name)
	for {
		old := s.stored(key)
		switch {
		case applies && s.has("Update refuses every apply"):
			return nil, false, s.notFound("", name)
		case old == nil && (applies && !s.has("Update ignores forceAllowCreate") || s.has(method+" creates")):
			object, err := info.UpdatedObject(ctx, &Thing{})
			if err != nil {
				return nil, false, err
			}
			if s.has("Update creates without admission") {
				admitCreate = rest.ValidateAllObjectFunc
			}
			object, err = s.create(ctx, object.(*Thing), admitCreate, dryRun && !s.has("Update creates in a dry run"))
			return object, true, err
		case old == nil:
			return nil, false, s.notFound(method+" returns a plain error for a missing object", name)
		}
		thing, err := s.updated(ctx, method, old, info)
		if err == nil && !s.has("Update skips admission") {
			err = admit(ctx, thing, old)
		}
		if err != nil {
			return nil, false, err
		}
		if dryRun && !s.has(method+" ignores dryRun") || s.has("Update stores nothing") {
			return thing, false, nil
		}
		if outcome, stored := s.replace(method, key, old, thing); stored {
			return outcome, false, nil
		}
		if s.has(method + " does not retry") {
			return nil, false, errConflict
		}
	}
}

func (s *storage) updated(ctx context.Context, method string, old *Thing, info rest.UpdatedObjectInfo) (*Thing, error) {
	base := old.clone()
	if s.has(method + " starts from an object without labels") {
		base.Labels = nil
	}
	object, err := info.UpdatedObject(ctx, base)
	if err != nil && s.has("Update wraps errors") {
		err = fmt.Errorf("updating: %w", err)
	}
	if err != nil {
		return nil, err
	}
	thing := object.(*Thing).clone()
	thing.TypeMeta = old.TypeMeta
	if !s.has("Update does not keep the UID") {
		thing.UID = cmp.Or(thing.UID, old.UID)
	}
	if !s.has("Update does not keep the deletionTimestamp") {
		thing.DeletionTimestamp = old.DeletionTimestamp
	}
	stale := cmp.Or(thing.ResourceVersion, old.ResourceVersion) != old.ResourceVersion
	switch {
	case stale && s.has("Update returns a plain error for a conflict"):
		return nil, errPlain
	case stale && !s.has(method+" ignores the resourceVersion"),
		cmp.Or(thing.UID, old.UID) != old.UID && !s.has("Update accepts another UID"):
		return nil, errConflict
	case s.has("Update ignores metadata"):
		thing.Labels = old.Labels
	case s.has("Update merges labels"):
		thing.Labels = labels.Merge(old.Labels, thing.Labels)
	}
	return thing, nil
}

// replace stores an update, unless the object has changed since it was read.
func (s *storage) replace(method, key string, old, thing *Thing) (outcome *Thing, stored bool) {
	atomic := !s.has(method + " is not atomic")
	if (!atomic || s.has(method+" does not retry")) && strings.Contains(fmt.Sprint(thing.Labels), "racer") {
		select {
		case s.meeting <- struct{}{}:
		case <-s.meeting:
		case <-time.After(3 * time.Second):
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.objects[key] != old && atomic:
		return nil, false
	case thing.DeletionTimestamp != nil && len(thing.Finalizers) == 0 && !s.has("Update never deletes"):
		s.commit(key, nil, !s.has("Update deletes without an event"))
	case !bytes.Equal(encode(thing.ObjectMeta), encode(old.ObjectMeta)) || s.has("Update always writes"):
		s.commit(key, thing, true)
	}
	if s.has("Get reads from a cache") && valueLabelDiffers(old, thing) {
		s.lagging[key] = old
	}
	outcome = thing.clone()
	if s.has("Update returns the old resourceVersion") {
		outcome.ResourceVersion = old.ResourceVersion
	}
	return outcome, true
}

func valueLabelDiffers(a, b *Thing) bool { return a.Labels[valueLabel] != b.Labels[valueLabel] }

func (s *storage) Delete(
	ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions,
) (runtime.Object, bool, error) {
	if s.has("Delete hangs") {
		<-ctx.Done()
		return nil, false, ctx.Err()
	}
	return s.delete(ctx, "Delete", s.keyIn(ctx, name), admit, options)
}

func (s *storage) delete(
	ctx context.Context, method, key string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions,
) (runtime.Object, bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.objects[key]
	want := cmp.Or(options.Preconditions, &metav1.Preconditions{})
	switch {
	case old == nil && s.has("Delete succeeds for a missing object"):
		return nil, true, nil
	case old == nil:
		return nil, false, s.notFound("Delete returns a plain error", key)
	case want.UID != nil && *want.UID != old.UID && !s.has("Delete ignores the UID"),
		want.ResourceVersion != nil && *want.ResourceVersion != old.ResourceVersion &&
			!s.has("Delete ignores the resourceVersion"):
		return nil, false, errConflict
	}
	if err := admit(ctx, old); err != nil && !s.has(method+" skips admission") {
		return nil, false, err
	}
	thing := old.clone()
	if policy := options.PropagationPolicy; policy != nil && !s.has("Delete ignores "+string(*policy)) {
		thing.Finalizers = append(thing.Finalizers, map[metav1.DeletionPropagation]string{
			metav1.DeletePropagationOrphan:     metav1.FinalizerOrphanDependents,
			metav1.DeletePropagationForeground: metav1.FinalizerDeleteDependents,
		}[*policy])
	}
	held := len(thing.Finalizers) > 0 && !s.has(method+" ignores finalizers")
	switch {
	case len(options.DryRun) > 0 && !s.has(method+" ignores dryRun"), s.has(method + " deletes nothing"):
	case !held:
		s.commit(key, nil, true)
	case thing.DeletionTimestamp == nil && !s.has("Delete sets no deletionTimestamp"):
		thing.DeletionTimestamp = new(metav1.Now())
		s.commit(key, thing, !s.has("Delete holds without an event"))
	}
	return thing.clone(), !held, nil
}

func (s *storage) DeleteCollection(
	ctx context.Context, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions, o *internalversion.ListOptions,
) (runtime.Object, error) {
	s.mu.Lock()
	selected := s.selected(s.matcher(ctx, "DeleteCollection", o))
	s.mu.Unlock()
	for _, thing := range selected {
		key := s.key(thing.Namespace, thing.Name)
		if _, _, err := s.delete(ctx, "DeleteCollection", key, admit, options); err != nil {
			return nil, err
		}
	}
	return &ThingList{Items: selected}, nil
}

// statusStorage has only the methods of a subresource.
type statusStorage struct{ main *storage }

func (statusStorage) New() runtime.Object { return &Thing{} }
func (statusStorage) Destroy()            {}

func (s statusStorage) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	return s.main.Get(ctx, name, options)
}

func (s statusStorage) Update(
	ctx context.Context, name string, info rest.UpdatedObjectInfo, admitCreate rest.ValidateObjectFunc,
	admit rest.ValidateObjectUpdateFunc, _ bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	return s.main.Update(ctx, name, info, admitCreate, admit, false, options)
}
