package storeidentity

import (
	"context"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	metav1apply "k8s.io/client-go/applyconfigurations/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"
)

// The ConfigMap's keys. Earlier releases read storeKey and apiServicesKey, and preserve the others.
const (
	// storeKey holds every UID that the store has had, separated by spaces.
	storeKey = "store"
	// apiServicesKey holds the UIDs of the installation's APIServices. Removing it accepts the orphans.
	apiServicesKey = "apiServices"
	// acceptedOrphansKey holds an acceptance. While it is missing, a running replica searches for orphans.
	acceptedOrphansKey = "acceptedOrphans"
	// abandonStoreKey is set by the operator to a UID of storeKey, and lets the next start record another store. A
	// copy that remains in a manifest has no effect on that other store.
	abandonStoreKey = "abandonStore"
)

// recordKeys are the keys that the server writes.
var recordKeys = []string{storeKey, apiServicesKey, acceptedOrphansKey}

const fieldManager = "skewsafe-store-identity"

// A record reads and writes the ConfigMap. It is not safe for concurrent use.
//
// The manifests ship the ConfigMap empty, so "kubectl replace" and "helm upgrade --force" empty it, perhaps while no
// replica runs. A second ConfigMap, which is in no manifest, therefore holds a backup. The first one owns it, so
// deleting the first while no replica runs still starts a new installation.
type record struct {
	name   types.NamespacedName
	client corev1client.ConfigMapInterface
	// lastData is what the ConfigMap last held. It restores one that is deleted and created again.
	lastData map[string]string
}

func (r *record) backupName() string { return r.name.Name + "-backup" }

// load returns the ConfigMap, and first restores it if it was emptied.
func (r *record) load(ctx context.Context) (*corev1.ConfigMap, error) {
	configMap, err := r.client.Get(ctx, r.name.Name, metav1.GetOptions{})
	if err != nil {
		return nil, r.explainError(err)
	}
	if configMap.Data == nil {
		configMap.Data = map[string]string{}
	}
	if configMap.Data[storeKey] != "" {
		r.lastData = selectRecordKeys(configMap)
		return configMap, nil
	}

	data, err := r.loadBackup(ctx, configMap)
	if err != nil {
		return nil, err
	}
	if data == nil {
		data = r.lastData
	}
	if len(data) == 0 {
		return configMap, nil
	}
	restored := configMap.DeepCopy()
	maps.Copy(restored.Data, data)
	if err := r.save(ctx, configMap, restored); err != nil {
		return nil, err
	}
	klog.FromContext(ctx).Info("Restored the store's identity in an emptied ConfigMap", "configMap", r.name)
	return restored, nil
}

// save writes updated if its data differs from old's, and then gives it the new resourceVersion.
func (r *record) save(ctx context.Context, old, updated *corev1.ConfigMap) error {
	if maps.Equal(old.Data, updated.Data) {
		return nil
	}
	saved, err := r.client.Update(ctx, updated, metav1.UpdateOptions{FieldManager: fieldManager})
	if err != nil {
		return r.explainError(err)
	}
	updated.ObjectMeta = saved.ObjectMeta
	r.lastData = selectRecordKeys(updated)
	return nil
}

// loadBackup returns nil if owner has no backup, or if the server may not read it, which saveBackup reports.
func (r *record) loadBackup(ctx context.Context, owner *corev1.ConfigMap) (map[string]string, error) {
	backup, err := r.client.Get(ctx, r.backupName(), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) || apierrors.IsForbidden(err):
		return nil, nil
	case err != nil:
		return nil, err
	case !metav1.IsControlledBy(backup, owner):
		return nil, nil
	}
	return selectRecordKeys(backup), nil
}

// saveBackup uses server-side apply, because RBAC can limit only that kind of create to one name.
func (r *record) saveBackup(ctx context.Context, owner *corev1.ConfigMap) error {
	data := selectRecordKeys(owner)
	if saved, err := r.loadBackup(ctx, owner); err != nil || maps.Equal(saved, data) {
		return err
	}
	reference := metav1apply.OwnerReference().WithAPIVersion("v1").WithKind("ConfigMap").WithController(true)
	backup := corev1apply.ConfigMap(r.backupName(), r.name.Namespace).
		WithOwnerReferences(reference.WithName(owner.Name).WithUID(owner.UID)).
		WithData(data)
	_, err := r.client.Apply(ctx, backup, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
	return refuseIfForbidden(err, "get, create and patch on the ConfigMap "+r.name.Namespace+"/"+r.backupName())
}

func (r *record) explainError(err error) error {
	if apierrors.IsNotFound(err) {
		return refusal{fmt.Errorf("cannot check the store's identity: the ConfigMap %s does not exist: "+
			"create it empty, or apply the manifests again", r.name)}
	}
	return refuseIfForbidden(err, "list, watch, get and update on the ConfigMap "+r.name.String())
}

// formatPatchCommand returns the command that sets a key to a JSON value.
func (r *record) formatPatchCommand(key, value string) string {
	const format = `kubectl -n %s patch configmap %s --type=merge --patch='{"data":{%q:%s}}'`
	return fmt.Sprintf(format, r.name.Namespace, r.name.Name, key, value)
}

func selectRecordKeys(configMap *corev1.ConfigMap) map[string]string {
	data := map[string]string{}
	for _, key := range recordKeys {
		if value, found := configMap.Data[key]; found {
			data[key] = value
		}
	}
	return data
}

// addStoreUIDs keeps the earlier UIDs, because an older backup of the store has only those.
func addStoreUIDs(configMap *corev1.ConfigMap, uids sets.Set[types.UID]) {
	configMap.Data[storeKey] = formatUIDs(parseUIDs(configMap.Data[storeKey]).Union(uids))
}

func overlap(a, b sets.Set[types.UID]) bool { return a.Intersection(b).Len() > 0 }

func parseUIDs(value string) sets.Set[types.UID] {
	uids := sets.New[types.UID]()
	for uid := range strings.FieldsSeq(value) {
		uids.Insert(types.UID(uid))
	}
	return uids
}

func formatUIDs(uids sets.Set[types.UID]) string {
	var words []string
	for _, uid := range sets.List(uids) {
		words = append(words, string(uid))
	}
	return strings.Join(words, " ")
}
