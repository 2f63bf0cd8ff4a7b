package main

import (
	"cmp"
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/handlers/fieldmanager"
	"k8s.io/apiserver/pkg/registry/rest"
)

// Two rules hold for every write:
//
//   - Call the admit function before writing. It runs the cluster's validating webhooks and policies, and nothing else
//     does.
//   - Pass on DryRun. `kubectl diff`, `helm --dry-run=server` and Argo CD send real writes with only that option set.

// errRaced means that another write came between reading a Note and writing it.
var errRaced = errors.New("the Note changed during the request")

func (s *storage) Create(
	ctx context.Context, object runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions,
) (runtime.Object, error) {
	note := object.(*Note)
	rest.FillObjectMetaSystemFields(note) // BeforeCreate requires a UID, which the host then replaces.
	if note.Name == "" && note.GenerateName != "" {
		note.Name = strategy.GenerateName(note.GenerateName) // Controllers name their objects this way.
	}
	if err := rest.BeforeCreate(strategy, ctx, note); err != nil {
		return nil, err
	}
	if err := admit(ctx, note.DeepCopyObject()); err != nil {
		return nil, err
	}
	configMap, err := toConfigMap(note)
	if err != nil {
		return nil, err
	}
	configMap, err = s.configMaps(ctx).Create(ctx, configMap, metav1.CreateOptions{DryRun: options.DryRun})
	if err != nil {
		return nil, toNoteError(err, note.Name)
	}
	return toNote(configMap), nil
}

// Update serves PUT and every kind of PATCH. After a race it applies the change again to the new Note, because
// `kubectl patch`, `label` and `apply --server-side` name no resourceVersion and do not expect a conflict.
func (s *storage) Update(
	ctx context.Context, name string, change rest.UpdatedObjectInfo,
	admitCreate rest.ValidateObjectFunc, admitUpdate rest.ValidateObjectUpdateFunc,
	mayCreate bool, options *metav1.UpdateOptions,
) (object runtime.Object, created bool, err error) {
	for {
		old, err := s.get(ctx, name, "")
		switch {
		case err == nil:
			object, err = s.update(ctx, old, change, admitUpdate, options)
		case apierrors.IsNotFound(err) && mayCreate: // Server-side apply creates what is missing.
			object, err = s.createByUpdate(ctx, name, change, admitCreate, options)
		}
		if !errors.Is(err, errRaced) {
			return object, old == nil, err
		}
	}
}

func (s *storage) update(
	ctx context.Context, old *Note, change rest.UpdatedObjectInfo,
	admit rest.ValidateObjectUpdateFunc, options *metav1.UpdateOptions,
) (runtime.Object, error) {
	object, err := change.UpdatedObject(ctx, old.DeepCopyObject())
	if err != nil {
		return nil, err
	}
	note := object.(*Note)
	note.TypeMeta = old.TypeMeta
	// Controllers read, modify and update. Without this check, one would silently undo another's change.
	note.UID = cmp.Or(note.UID, old.UID)
	note.ResourceVersion = cmp.Or(note.ResourceVersion, old.ResourceVersion)
	if err := checkPreconditions(preconditionsOf(note), old); err != nil {
		return nil, err
	}
	if err := rest.BeforeUpdate(strategy, ctx, note, old); err != nil {
		return nil, err
	}
	// A write that changes nothing must cause no event, or a controller that applies on each event never rests.
	if object, err = fieldmanager.IgnoreManagedFieldsTimestampsTransformer(ctx, note, old); err != nil {
		return nil, err
	}
	if err := admit(ctx, object.DeepCopyObject(), old); err != nil {
		return nil, err
	}
	configMap, err := toConfigMap(object.(*Note))
	if err != nil {
		return nil, err
	}
	configMap, err = s.configMaps(ctx).Update(ctx, configMap, metav1.UpdateOptions{DryRun: options.DryRun})
	if raced(err, old.Name) {
		return nil, errRaced
	}
	if err != nil {
		return nil, err
	}
	return toNote(configMap), nil
}

func (s *storage) createByUpdate(
	ctx context.Context, name string, change rest.UpdatedObjectInfo,
	admit rest.ValidateObjectFunc, options *metav1.UpdateOptions,
) (runtime.Object, error) {
	object, err := change.UpdatedObject(ctx, &Note{})
	if err != nil {
		return nil, err
	}
	object, err = s.Create(ctx, object, admit, &metav1.CreateOptions{DryRun: options.DryRun})
	if apierrors.IsAlreadyExists(err) {
		// If no Note has the name, then another ConfigMap does, and trying again would not help.
		if _, err := s.get(ctx, name, ""); err == nil {
			return nil, errRaced
		}
	}
	return object, err
}

func (s *storage) Delete(
	ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions,
) (object runtime.Object, gone bool, err error) {
	for {
		note, err := s.get(ctx, name, "")
		if err != nil {
			return nil, false, err
		}
		// The garbage collector names a UID, so that it never deletes a new object of the same name.
		if err := checkPreconditions(options.Preconditions, note); err != nil {
			return nil, false, err
		}
		if err := admit(ctx, note); err != nil {
			return nil, false, err
		}
		// Besides DryRun, the options hold the policy by which `kubectl delete --cascade=orphan` keeps dependents.
		hostOptions := options.DeepCopy()
		hostOptions.Preconditions = preconditionsOf(note) // Delete only what was admitted.
		// The typed client would drop the answer, which is the object if a finalizer holds it.
		answer, err := s.host.RESTClient().Delete().Namespace(note.Namespace).Resource("configmaps").
			Name(namePrefix + name).Body(hostOptions).Do(ctx).Get()
		if raced(err, name) {
			continue
		}
		if err != nil {
			return nil, false, err
		}
		if held, ok := answer.(*corev1.ConfigMap); ok {
			return toNote(held), false, nil
		}
		return note, true, nil
	}
}

// DeleteCollection is what the namespace controller calls. It deletes one Note at a time, so that each is admitted.
func (s *storage) DeleteCollection(
	ctx context.Context, admit rest.ValidateObjectFunc,
	options *metav1.DeleteOptions, listOptions *internalversion.ListOptions,
) (runtime.Object, error) {
	list, err := s.list(ctx, listOptions)
	if err != nil {
		return nil, err
	}
	for _, note := range list.Items {
		if _, _, err := s.Delete(ctx, note.Name, admit, options); err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return list, nil
}

// raced reports whether the host refused a write because the Note was changed or deleted after it was read.
func raced(err error, name string) bool {
	reason := reasonAbout(err, name)
	return reason == metav1.StatusReasonConflict || reason == metav1.StatusReasonNotFound
}

func preconditionsOf(note *Note) *metav1.Preconditions {
	return &metav1.Preconditions{UID: &note.UID, ResourceVersion: &note.ResourceVersion}
}

func checkPreconditions(want *metav1.Preconditions, note *Note) error {
	switch {
	case want == nil:
		return nil
	case want.UID != nil && *want.UID != note.UID:
		return apierrors.NewConflict(resource, note.Name, errors.New("the request names another UID"))
	case want.ResourceVersion != nil && *want.ResourceVersion != note.ResourceVersion:
		return apierrors.NewConflict(resource, note.Name, errors.New("the Note has changed: read it, and try again"))
	default:
		return nil
	}
}
