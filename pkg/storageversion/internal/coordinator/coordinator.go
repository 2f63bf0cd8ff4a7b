package coordinator

import (
	"context"
	"encoding/json"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/shape"
)

// Resource is a resource that this replica stores.
type Resource struct {
	ID      schema.GroupResource
	History shape.Resource
	// Support lacks the preferred version and the allowed fields, which depend on the minimum compatibility version.
	Support record.Support
	Objects Objects
	// Floor is the server's first release that used the library. A rollback to an older one is never safe.
	Floor record.Release
	// Seed scans the stored objects for the resource's first record.
	Seed func(context.Context, record.Support) (Seed, error)
	// UnknownFields returns the paths that this replica has read from etcd and that its release does not know.
	UnknownFields func(record.WriteRules) []string
}

// Coordinator registers one replica in etcd with a member key, and keeps its View of the storage record current.
type Coordinator struct {
	client *Client
	keys   Keys
	self   record.Replica
	// compatibility has the explicit minimum, or else the default for a store that adopts the library. A View has the
	// minimum that is in effect.
	compatibility record.Compatibility
	build         record.Build

	view    atomic.Pointer[View]
	details atomic.Pointer[json.RawMessage]
	reloads chan struct{}
	// confirmed is the latest revision that Confirm has read.
	confirmed    atomic.Int64
	hasBeenReady atomic.Bool

	// Only Follow writes these.
	resources []*Resource
	groups    []string
	// registered is true once this replica has had a member key.
	registered bool
	// readinessRecorded is true once the Releases in etcd account for this replica having become ready.
	readinessRecorded bool
	lease             clientv3.LeaseID
	keepAlive         *concurrency.Session
	// unwritten holds the first records that etcd has not accepted yet, so that a retry needs no second scan.
	unwritten map[schema.GroupResource]record.Entry
}

// New returns a coordinator that does nothing until Follow is called. self needs no Resources or MinCompatibility.
func New(client *Client, self record.Replica, compatibility record.Compatibility, build record.Build) *Coordinator {
	c := &Coordinator{client: client, keys: client.Keys, self: self, compatibility: compatibility, build: build}
	c.reloads = make(chan struct{}, 1)
	c.unwritten = map[schema.GroupResource]record.Entry{}
	c.view.Store(&View{outdated: make(chan struct{})})
	c.details.Store(new(json.RawMessage))
	return c
}

// View returns the latest view. Before the first read of etcd it is empty.
func (c *Coordinator) View() *View { return c.view.Load() }

// Reload asks for a new view, without waiting for it.
func (c *Coordinator) Reload() {
	select {
	case c.reloads <- struct{}{}:
	default:
	}
}

// MarkReady records that this replica has passed its readiness checks, without waiting for etcd. Until then its release
// finalizes no other, and no other finalizes it.
func (c *Coordinator) MarkReady() {
	c.hasBeenReady.Store(true)
	c.Reload()
}

// HasBeenReady reports whether MarkReady has been called.
func (c *Coordinator) HasBeenReady() bool { return c.hasBeenReady.Load() }

// SetDetails changes the Details in this replica's member keys, without waiting for etcd.
func (c *Coordinator) SetDetails(details json.RawMessage) {
	c.details.Store(&details)
	c.Reload()
}

// Confirm checks that this replica can read every version and field that the record listed at a revision. It reads etcd
// only if the current view is older than that revision.
func (c *Coordinator) Confirm(revision int64) error {
	if !c.View().Loaded() || max(c.View().Revision, c.confirmed.Load()) >= revision {
		return nil
	}
	v, err := c.ReadChecked(c.client.Client.Ctx())
	if err != nil {
		return err
	}
	c.confirmed.Store(v.Revision)
	return nil
}

// ReadChecked is like Read, but fails if the record lists a version or field that this replica cannot read.
func (c *Coordinator) ReadChecked(ctx context.Context) (*View, error) {
	v, err := c.Read(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.checkReadable(v); err != nil {
		c.Reload()
		return nil, err
	}
	return v, nil
}

// Leave removes this replica's member keys. Call it after Follow has returned.
func (c *Coordinator) Leave(ctx context.Context) error {
	if c.lease == clientv3.NoLease {
		return nil
	}
	_, err := c.client.Client.Revoke(ctx, c.lease)
	return err
}
