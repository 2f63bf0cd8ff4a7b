package main

import (
	"encoding/json"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// A ConfigMap holds a Note if it has both the prefix and the label. The server may write every ConfigMap, so it must
// never let a client reach another one.
const (
	namePrefix = "note-"
	noteLabel  = group + "/note"
)

func holdsNote(configMap *corev1.ConfigMap) bool {
	return strings.HasPrefix(configMap.Name, namePrefix) && labels.Set(configMap.Labels).Has(noteLabel)
}

// toConfigMap passes on the whole metadata. The host then keeps the rules for UIDs, resourceVersions, finalizers and
// owner references, on which the garbage collector and every controller depend.
func toConfigMap(note *Note) (*corev1.ConfigMap, error) {
	// The host tracks the owners of the ConfigMap's fields. Server-side apply needs those of the Note's.
	managedFields, err := json.Marshal(note.ManagedFields)
	if err != nil {
		return nil, err
	}
	configMap := &corev1.ConfigMap{
		ObjectMeta: *note.DeepCopy(),
		Data:       map[string]string{"text": note.Text, "managedFields": string(managedFields)},
	}
	configMap.Name = namePrefix + note.Name
	configMap.Labels = labels.Merge(note.Labels, labels.Set{noteLabel: ""})
	configMap.ManagedFields = nil
	return configMap, nil
}

func toNote(configMap *corev1.ConfigMap) *Note {
	note := &Note{ObjectMeta: *configMap.ObjectMeta.DeepCopy(), Text: configMap.Data["text"]}
	note.Name = strings.TrimPrefix(note.Name, namePrefix)
	delete(note.Labels, noteLabel)
	note.ManagedFields = nil
	if json.Unmarshal([]byte(configMap.Data["managedFields"]), &note.ManagedFields) != nil {
		// One damaged object must not fail the list, which would stall the garbage collector.
		note.ManagedFields = nil
	}
	return note
}

// toHostOptions translates the selectors of a list or a watch. If they were ignored, `kubectl delete -l` would delete
// every Note, and `kubectl wait` would act on the wrong one.
func toHostOptions(options *internalversion.ListOptions) (metav1.ListOptions, error) {
	translated := metav1.ListOptions{LabelSelector: noteLabel}
	if options.LabelSelector != nil && !options.LabelSelector.Empty() {
		translated.LabelSelector += "," + options.LabelSelector.String()
	}
	if options.FieldSelector == nil {
		return translated, nil
	}
	selector, err := options.FieldSelector.Transform(func(field, value string) (string, string, error) {
		if field == metav1.ObjectNameField {
			value = namePrefix + value
		}
		return field, value, nil
	})
	if err != nil {
		return translated, err
	}
	translated.FieldSelector = selector.String()
	return translated, nil
}

// toNoteError keeps the host's status code, on which clients decide: they retry after 409, and list again after 410.
// A wrapped or plain error would reach them as 500. The garbage collector takes 404 to mean that an owner is gone, so
// no other failure may become one.
func toNoteError(err error, name string) error {
	switch reasonAbout(err, name) {
	case metav1.StatusReasonNotFound:
		return apierrors.NewNotFound(resource, name)
	case metav1.StatusReasonAlreadyExists:
		return apierrors.NewAlreadyExists(resource, name)
	default:
		return err
	}
}

// reasonAbout returns the reason of an error about a Note's ConfigMap, and not about its namespace or a quota.
func reasonAbout(err error, name string) metav1.StatusReason {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || status.ErrStatus.Details == nil || status.ErrStatus.Details.Name != namePrefix+name {
		return metav1.StatusReasonUnknown
	}
	return status.ErrStatus.Reason
}
