package coordinator

import (
	"context"
	"errors"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/metadata"
)

// compactionHint is a gRPC metadata key that asks for an early compaction. The sample's embedded etcd honors it, and
// any other etcd ignores it. The library never compacts early by itself, because it may share etcd with other servers.
const compactionHint = "skewsafe-awaits-compaction"

// Space is the size of an etcd member's database, in bytes.
type Space struct {
	// Size is that of the file, which counts toward the quota. InUse leaves out its free pages.
	Size, InUse int64
	// Quota is zero before etcd 3.6, which does not report it.
	Quota int64
	// Full is true if etcd refuses writes.
	Full bool
	// Revision is etcd's current revision.
	Revision int64
}

// Space asks one etcd member. All hold the same data.
func (c *Client) Space(ctx context.Context) (Space, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// The client's own Status would open a new connection for each call.
	maintenance := etcdserverpb.NewMaintenanceClient(c.Client.ActiveConnection())
	status, err := maintenance.Status(ctx, &etcdserverpb.StatusRequest{})
	if err != nil {
		return Space{}, err
	}
	space := Space{Size: status.DbSize, InUse: status.DbSizeInUse, Quota: status.DbSizeQuota}
	space.Revision = status.Header.Revision
	alarmed := slices.ContainsFunc(status.Errors, func(alarm string) bool {
		return strings.Contains(alarm, etcdserverpb.AlarmType_NOSPACE.String())
	})
	space.Full = alarmed || (space.Quota > 0 && space.Size >= space.Quota)
	return space, nil
}

// PollCompaction reports whether etcd has compacted its history up to revision, and sends compactionHint.
func (c *Client) PollCompaction(ctx context.Context, revision int64) (isCompacted bool, err error) {
	ctx = metadata.AppendToOutgoingContext(ctx, compactionHint, "true")
	_, err = c.get(ctx, c.Keys.root, clientv3.WithRev(revision-1))
	if errors.Is(err, rpctypes.ErrCompacted) {
		return true, nil
	}
	return false, err
}
