package storageversion

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/coordinator"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

// statusResource is the last part of the endpoint's path, and its resource in RBAC rules.
const statusResource = "storagestatus"

// statusTimeout bounds the requests to etcd, so that the endpoint answers even while etcd is unreachable.
const statusTimeout = 2 * time.Second

// The apiVersion and kind of a Status.
const (
	StatusAPIVersion = "storageversion.skewsafe.example.com/v1"
	StatusKind       = "StorageStatus"
)

// Status is the storage of one API group. Every server that uses the library serves it as JSON at
// /apis/GROUP/VERSION/storagestatus.
type Status struct {
	metav1.TypeMeta `json:",inline"`
	// Component is the server's name in --min-compatibility-version.
	Component string `json:"component"`
	// Groups are all the groups that the server stores.
	Groups []string `json:"groups"`
	// OldestRelease is the oldest release to which the whole server can be rolled back safely, whichever group was asked
	// for. It is empty if that is not known: while etcd cannot be read, a record is missing or a scan is pending.
	OldestRelease string `json:"oldestRelease,omitempty"`
	// Records has one entry for each stored resource of the group, sorted by name.
	Records []Record `json:"records"`
	// Replicas are the live replicas, in the order in which they joined.
	Replicas []Replica `json:"replicas"`
	// WriteError tells why this replica cannot store objects, such as a full etcd. It is empty if it can.
	WriteError string `json:"writeError,omitempty"`
}

// status reads the records and replicas of a group from etcd. If it cannot, it shows the last that it has seen.
func (k *Keeper) status(ctx context.Context, group string) Status {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	status := Status{
		TypeMeta:  metav1.TypeMeta{APIVersion: StatusAPIVersion, Kind: StatusKind},
		Component: k.storage.Component,
		Groups:    k.storage.groups,
		Records:   []Record{},
		Replicas:  []Replica{},
	}
	v := k.coordinator.View()
	for _, r := range k.storage.resources {
		if err := cmp.Or(v.CheckMember(r.ID), v.CheckPublished(r.ID)); err != nil && r.isStored() && r.ID.Group == group {
			status.WriteError = err.Error()
		}
	}
	fresh, err := k.coordinator.ReadChecked(ctx)
	if err != nil {
		status.WriteError = fmt.Sprintf("this replica cannot read the storage record: %v", err)
	} else if !slices.ContainsFunc(k.storage.resources, func(r *resource) bool {
		return r.isStored() && fresh.Entries[r.ID].Epoch == 0 // etcd is too full for a first record.
	}) {
		v = fresh
		status.OldestRelease = k.oldestRelease(v)
	}
	if space, err := k.etcd.Space(ctx); err == nil && space.Full {
		status.WriteError = fmt.Sprintf("%v: etcd has reached its quota, with a database of %d bytes of which %d are in use",
			rpctypes.ErrNoSpace, space.Size, space.InUse)
	}

	for _, member := range v.Members[group] {
		status.Replicas = append(status.Replicas, public[Replica](member))
	}
	for id := range v.Entries {
		if current, ok := k.record(v, id); ok && id.Group == group {
			status.Records = append(status.Records, public[Record](current))
		}
	}
	slices.SortFunc(status.Records, func(a, b Record) int { return cmp.Compare(a.Name, b.Name) })
	return status
}

// record returns a resource's record as v shows it, or false if the resource has no state.
func (k *Keeper) record(v *coordinator.View, id schema.GroupResource) (record.Record, bool) {
	e := v.Entries[id]
	if e.EncodingVersion == "" {
		return record.Record{}, false
	}
	current := e.Record
	current.Name = id.Resource
	current.State = e.State
	if r := k.storage.resource(id); r != nil && r.isStored() {
		current = v.Correct(&r.Resource, current)
	}
	return current.Record, true
}

// oldestRelease returns the latest OldestRelease of the server's records, or "" if one of them cannot be trusted.
func (k *Keeper) oldestRelease(v *coordinator.View) string {
	var latest record.Release
	for id, e := range v.Entries {
		current, ok := k.record(v, id)
		if !ok || !slices.Contains(k.storage.groups, id.Group) {
			continue
		}
		oldest, err := record.ParseRelease(current.OldestRelease)
		// Nobody scans a resource that no replica stores any more.
		if err != nil || (!e.Scan.Complete && len(v.Replicas(id)) > 0) {
			return ""
		}
		latest = record.Latest(latest, oldest)
	}
	return latest.String()
}

// RecordUIDs reads the UIDs of the storage records from etcd. They identify the store, because a record keeps its UID
// from the first start on. It writes nothing, and may be called before Run.
func (k *Keeper) RecordUIDs(ctx context.Context) ([]types.UID, error) {
	return k.etcd.RecordUIDs(ctx)
}

// public returns a deep copy of a stored value, as its public type.
func public[Public, Stored any](stored Stored) Public {
	var value Public
	data, err := json.Marshal(stored)
	utilruntime.Must(err) // It was parsed from JSON.
	utilruntime.Must(json.Unmarshal(data, &value))
	return value
}

// withStatus serves the storagestatus endpoint. It runs after authorization.
func (k *Keeper) withStatus(api http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		info, ok := request.RequestInfoFrom(r.Context())
		// The status covers every namespace, so a permission in one namespace must not grant access to it.
		clusterWide := ok && info.Namespace == ""
		if !clusterWide || info.Resource != statusResource || !slices.Contains(k.storage.groups, info.APIGroup) {
			api.ServeHTTP(w, r)
			return
		}
		switch {
		case info.Verb == "list":
			responsewriters.WriteRawJSON(http.StatusOK, k.status(r.Context(), info.APIGroup), w)
		case info.Verb == "create" && info.Subresource == "scan":
			k.serveScan(w, r, schema.GroupResource{Group: info.APIGroup, Resource: info.Name})
		default:
			api.ServeHTTP(w, r)
		}
	})
}

// serveScan asks the leader to check a resource's record against the stored objects, and to re-encrypt them.
func (k *Keeper) serveScan(w http.ResponseWriter, r *http.Request, resource schema.GroupResource) {
	dryRun := r.URL.Query()["dryRun"]
	message := "scan requested"
	var err error
	if stored := k.storage.resource(resource); stored == nil || !stored.isStored() {
		err = apierrors.NewNotFound(schema.GroupResource{Group: resource.Group, Resource: statusResource}, resource.Resource)
	} else if errs := validation.ValidateDryRun(field.NewPath("dryRun"), dryRun); len(errs) > 0 {
		err = apierrors.NewBadRequest(errs.ToAggregate().Error())
	} else if len(dryRun) > 0 {
		message += " (dry run)"
	} else {
		err = k.coordinator.RequestScan(r.Context(), resource)
	}
	if err != nil {
		writeStatus(w, *responsewriters.ErrorToAPIStatus(err))
		return
	}
	writeStatus(w, metav1.Status{Status: metav1.StatusSuccess, Code: http.StatusAccepted, Message: message})
}

func writeStatus(w http.ResponseWriter, status metav1.Status) {
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		w.Header().Set("Retry-After", fmt.Sprint(status.Details.RetryAfterSeconds))
	}
	responsewriters.WriteRawJSON(int(status.Code), status, w)
}
