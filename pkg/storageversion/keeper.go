package storageversion

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/coordinator"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/publish"
)

const (
	// leaveTimeout bounds the cleanup in etcd and kube-apiserver at shutdown. If it fails, the etcd lease expires
	// anyway.
	leaveTimeout = 3 * time.Second
	// maxDetailsBytes keeps the member key small, because etcd reads it in every write transaction.
	maxDetailsBytes = 256 << 10
)

// Keeper coordinates the storage versions of a server's API groups among its replicas.
type Keeper struct {
	// Gates tell what clients can use now.
	*Gates

	options     Options
	etcd        *coordinator.Client
	coordinator *coordinator.Coordinator
	storage     *storageFactory
	host        kubernetes.Interface // Nil if this replica does not publish.
	routes      *routes              // Nil until the server is built.
	serving     *server.SecureServingInfo
	closed      sync.Once

	// warmBy is when readiness stops waiting for the watch caches. It is cleared once they have filled.
	warmBy atomic.Pointer[time.Time]
}

// Run checks that this release can read the stored objects, registers the replica in etcd, and calls serve. It
// deregisters the replica after serve returns, so that the last requests can still write. Pass the server's
// PrepareRun().RunWithContext as serve. Call Run once.
//
// If this release cannot read the stored objects, Run never calls serve, and returns an error with recovery
// instructions. If they become unreadable later, while the replica is paused or disconnected from etcd, Run cancels
// serve's context and returns the same error. It also does so if etcd is restored from a backup. If etcd is full, Run
// calls serve and keeps trying to register. Reads and deletes work in the meantime.
//
// Until it calls serve, Run answers /livez and /healthz on the server's port, and any other request with 503.
func (k *Keeper) Run(ctx context.Context, serve func(context.Context) error) error {
	defer k.Close()
	if k.serving != nil && k.routes == nil {
		return errors.New("the server's handler chain lacks storageversion's filters: set BuildHandlerChainFunc before " +
			"NewFromHistory, or call the function that it replaces")
	}
	resources, err := k.storage.seal(k.routes)
	if err != nil {
		return err
	}
	var members []*coordinator.Resource
	for _, r := range resources {
		members = append(members, &r.Resource)
	}
	serveCtx, stopServing := context.WithCancel(ctx)
	defer stopServing()
	memberCtx, stopMember := context.WithCancel(context.WithoutCancel(ctx))
	defer stopMember()

	var running sync.WaitGroup
	var refused, served error
	var publishers []*publish.Publisher
	empty := k.coordinator.View()
	stopProbes := answerProbes(k.serving)
	if k.routes == nil { // Without a handler chain, there is no readiness check to wait for.
		k.coordinator.MarkReady()
	} else {
		running.Go(func() { k.pollReadiness(memberCtx) })
	}
	running.Go(func() { observe(memberCtx, k.coordinator.View, members) })
	running.Go(func() { observeQuota(memberCtx, k.storage.budget.Quota, k.storage.groups) })
	running.Go(func() {
		err := k.etcd.Check(memberCtx)
		if err == nil {
			err = k.coordinator.Follow(memberCtx, members)
		}
		if memberCtx.Err() == nil {
			refused = err
			stopServing()
		}
	})
	select {
	case <-serveCtx.Done():
	case <-empty.Outdated():
	}
	stopProbes()
	if serveCtx.Err() == nil {
		publishers = k.startJobs(memberCtx, &running, resources)
		served = serve(serveCtx)
	}
	stopMember()
	running.Wait()
	k.leave(ctx, publishers)
	return errors.Join(refused, served)
}

func (k *Keeper) startJobs(ctx context.Context, running *sync.WaitGroup, resources []*resource) []*publish.Publisher {
	var publishers []*publish.Publisher
	for _, r := range resources {
		jobs := []coordinator.Job{k.coordinator.Agreement(&r.Resource), r.migration}
		if k.host != nil {
			publisher := publish.New(&r.Resource, k.coordinator, k.host, k.options.Lease)
			publishers = append(publishers, publisher)
			jobs = append(jobs, publisher)
		}
		jobCtx := klog.NewContext(ctx, klog.FromContext(ctx).WithValues("resource", r.ID))
		for _, job := range jobs {
			running.Go(func() { k.coordinator.Work(jobCtx, job) })
		}
		running.Go(func() { k.coordinator.ScanAfterErrors(jobCtx, r.ID, r.undecodable) })
	}
	return publishers
}

// SetDetails sets the Details of this replica's Replica, without waiting for etcd. Keep it to a few kilobytes. A value
// that is not JSON, or is larger than 256 KiB, is logged and ignored.
func (k *Keeper) SetDetails(details json.RawMessage) {
	if len(details) > maxDetailsBytes || (len(details) > 0 && !json.Valid(details)) {
		klog.ErrorS(nil, "Ignoring the replica's details: SetDetails takes JSON of at most 256 KiB", "bytes", len(details))
		return
	}
	k.coordinator.SetDetails(slices.Clone(details))
}

func (k *Keeper) leave(ctx context.Context, publishers []*publish.Publisher) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	err := k.coordinator.Leave(ctx)
	for _, p := range publishers {
		err = errors.Join(err, p.Withdraw(ctx))
	}
	if err != nil {
		klog.FromContext(ctx).Error(err, "Could not leave the storage record cleanly")
	}
}

// Close releases the connection to etcd, the storage that was built on it, and the server's listener. Run does that
// itself, so Close is needed only if the server fails before it calls Run. It may be called more than once.
func (k *Keeper) Close() {
	k.closed.Do(func() {
		k.storage.stop()
		if err := k.etcd.Close(); err != nil && !errors.Is(err, context.Canceled) {
			klog.ErrorS(err, "Could not close the connection to etcd")
		}
		if k.serving != nil && k.serving.Listener != nil {
			_ = k.serving.Listener.Close() // A server that has run has closed it already.
		}
	})
}
