package fence

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/coordinator"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/upstream"
)

// maxWriteWait is the longest that a write waits for the record, however late its deadline is.
const maxWriteWait = 10 * time.Second

// Store is an etcd store whose writes are checked by the Gate, and are conditional on the storage record.
type Store struct {
	upstream.Passthrough
	etcd      storage.Interface
	codec     *StoreCodec
	gate      *Gate
	newObject func() runtime.Object
	onFenced  func()

	listFailed atomic.Bool
}

// NewStore wraps etcd, which must have been built with the codec as its encoder and with its Transformer
// and Versioner.
// onFenced is called for each attempt that etcd rejects.
func NewStore(etcd storage.Interface, codec *StoreCodec, newObject func() runtime.Object, onFenced func()) *Store {
	return &Store{
		Passthrough: etcd,
		etcd:        etcd,
		codec:       codec,
		gate:        codec.Gate,
		newObject:   newObject,
		onFenced:    onFenced,
	}
}

// Create implements storage.Interface.
func (s *Store) Create(ctx context.Context, key string, object, out runtime.Object, ttl uint64) error {
	if !s.gate.InRelease() {
		return s.gate.ResourceNotAllowed(object)
	}
	return s.write(ctx, func(ctx context.Context, v *coordinator.View) error {
		p, err := prepare(object, func() ([]byte, error) {
			return s.gate.Encode(ctx, v.Entries[s.gate.Resource].WriteRules, Write{Object: object})
		})
		if err != nil {
			return err
		}
		return s.etcd.Create(ctx, key, p, out, ttl)
	})
}

// GuaranteedUpdate implements storage.Interface.
func (s *Store) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, update storage.UpdateFunc, cached runtime.Object,
) error {
	if !s.gate.InRelease() {
		return s.refuseOutsideRelease(ctx, key, ignoreNotFound)
	}
	return s.write(ctx, func(ctx context.Context, v *coordinator.View) error {
		a := &updateAttempt{store: s, rules: v.Entries[s.gate.Resource].WriteRules, key: key, update: update}
		suggestion, err := a.suggest(cached)
		if err != nil {
			return err
		}
		cached = nil // An attempt may change it, so a second one reads etcd.
		ctx = withCapture(ctx, &a.lastRead)
		tryUpdate := func(current runtime.Object, response storage.ResponseMeta) (runtime.Object, *uint64, error) {
			return a.try(ctx, current, response)
		}
		return s.etcd.GuaranteedUpdate(ctx, key, out, ignoreNotFound, preconditions, tryUpdate, suggestion)
	})
}

// Delete implements storage.Interface.
func (s *Store) Delete(ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, cached runtime.Object, opts storage.DeleteOptions,
) error {
	if !s.gate.InRelease() {
		return s.refuseOutsideRelease(ctx, key, false)
	}
	return s.write(ctx, func(ctx context.Context, _ *coordinator.View) error {
		return s.etcd.Delete(ctx, key, out, preconditions, validate, cached, opts)
	})
}

// refuseOutsideRelease returns the error for a write of a resource that is newer than the emulated release.
func (s *Store) refuseOutsideRelease(ctx context.Context, key string, ignoreNotFound bool) error {
	object := s.newObject()
	if err := s.Get(ctx, key, storage.GetOptions{IgnoreNotFound: ignoreNotFound}, object); err != nil {
		return err
	}
	return s.gate.ResourceNotAllowed(object)
}

// write calls attempt with the current view, and retries with a newer view while the attempt is fenced, until it times
// out.
//
// A replica without a member key attempts the write too. The guard requires that key only for puts, so a delete
// succeeds, and so does an update that changes nothing or removes the last finalizer.
func (s *Store) write(ctx context.Context, attempt func(context.Context, *coordinator.View) error) error {
	resource := s.gate.Resource
	var timeout <-chan time.Time
	var fullBefore bool
	for {
		v := s.codec.Views.View()
		notMember := v.CheckMember(resource)
		// The replica has tried to register in etcd again since the last attempt, and etcd is still full.
		if fullBefore && coordinator.IsFull(notMember) {
			return apierrors.NewServiceUnavailable(fmt.Sprintf("%s cannot be written, and nothing was stored: %v. "+
				"Delete objects, then compact and defragment etcd, and disarm its alarm", resource, notMember))
		}
		fullBefore = coordinator.IsFull(notMember)
		reason := notMember
		if notMember == nil {
			reason = v.CheckPublished(resource)
		}
		if reason == nil || (notMember != nil && v.Loaded()) {
			err := attempt(coordinator.WithGuard(ctx, v.Guard(resource)), v)
			if !errors.Is(err, coordinator.ErrFenced) {
				return err
			}
			if reason == nil {
				reason = err
				s.onFenced()
			}
			s.codec.Views.Reload()
		}

		if timeout == nil {
			timeout = time.After(writeTimeout(ctx))
		}
		select {
		case <-v.Outdated():
			continue
		case <-timeout:
		case <-ctx.Done():
		}
		// Never return 404 or 409, because an external migrator would count the object as migrated.
		return Unavailable(fmt.Sprintf("%s cannot be written just now, and nothing was stored: %v", resource, reason))
	}
}

// writeTimeout returns a timeout that ends before the request's deadline. At the deadline the client would get a 504,
// which does not say whether the write was stored.
func writeTimeout(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(time.Until(deadline)*4/5, maxWriteWait)
	}
	return maxWriteWait
}

// Unavailable returns a 503 that asks the client to retry.
func Unavailable(message string) *apierrors.StatusError {
	err := apierrors.NewServiceUnavailable(message)
	err.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
	return err
}
