package coordinator

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

// RequestScan makes the leader scan the resource's objects again, and rewrite those that have an old encryption key.
func (c *Coordinator) RequestScan(ctx context.Context, resource schema.GroupResource) error {
	// An earlier library completes a scan without that, so the request has a key of its own.
	return c.requestScan(ctx, resource, clientv3.OpPut(c.keys.of(resource, reencryptDir), "{}"))
}

func (c *Coordinator) requestScan(ctx context.Context, resource schema.GroupResource, also ...clientv3.Op) error {
	request, err := putJSON(c.keys.of(resource, scansDir), record.Scan{Fields: c.View().Entries[resource].Scan.Fields})
	if err != nil {
		return err
	}
	return c.client.commit(ctx, nil, append(also, request)...)
}

// ScanAfterErrors requests a scan when a read meets an undecodable object that the record does not report yet, until
// ctx ends. The scan then names the object. It re-encrypts nothing, since the replicas may disagree about the keys.
func (c *Coordinator) ScanAfterErrors(ctx context.Context, resource schema.GroupResource, undecodable <-chan struct{}) {
	// Limit the rate, because scans never end the errors if the leader can decode an object that this replica cannot.
	limiter := rate.NewLimiter(rate.Every(time.Minute), 5)
	for limiter.Wait(ctx) == nil {
		for requested := false; !requested; {
			select {
			case <-undecodable:
			case <-ctx.Done():
				return
			}
			e := c.View().Entries[resource]
			requested = e.Scan.Complete && !e.Blocked()
		}
		if err := c.requestScan(ctx, resource); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot request a scan for an undecodable object")
		}
	}
}
