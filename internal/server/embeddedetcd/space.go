package embeddedetcd

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/storage"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// writeCopies is the room that a write may take, as a multiple of its size. It goes to the log and to the database,
// which also copies the values next to it.
const writeCopies = 4

// compactionHint is the gRPC metadata key that pkg/storageversion sends while a migration waits for a compaction.
const compactionHint = "skewsafe-awaits-compaction"

// A spaceGuard refuses writes before the volume or the quota is used up. Reads and deletes always pass.
//
// etcd's own quota is not enough. It ignores the volume, and etcd exits when a write to a full volume fails. It also
// counts the database's free pages as used, so that writes resume only after a defragmentation, for which there may be
// no room. The guard keeps the file below that quota, and lets writes reuse the free pages.
type spaceGuard struct {
	limits limits
	dir    string
	// server is nil while etcd is starting.
	server atomic.Pointer[etcdserver.EtcdServer]

	// inFlight is the size of the writes that have not been answered.
	inFlight atomic.Int64
	// oneByOne is held for each write while there is little room.
	oneByOne sync.Mutex
	// compactionRequested is set by a request with compactionHint, and cleared by the maintainer.
	compactionRequested atomic.Bool
}

// freeOnVolume returns the bytes that this user may still write to the volume of dir.
func freeOnVolume(dir string) (int64, error) {
	var volume syscall.Statfs_t
	if err := syscall.Statfs(dir, &volume); err != nil {
		return 0, fmt.Errorf("reading the volume's free space: %w", err)
	}
	return int64(volume.Bavail) * int64(volume.Bsize), nil //nolint:unconvert // Bsize has another type on macOS.
}

// space is a measurement, in bytes.
type space struct {
	// size is that of the database, and inUse leaves out its free pages.
	size, inUse int64
	// free is what the volume has left.
	free int64
	// room is how much the database can grow before it reaches the quota or fills the volume.
	room int64
}

func (g *spaceGuard) measure() (space, error) {
	database := g.server.Load().Backend()
	free, err := g.limits.free(g.dir)
	size := database.Size()
	return space{size: size, inUse: database.SizeInUse(), free: free, room: min(free, g.limits.quota-size)}, err
}

// fits reports whether a write of that many bytes is allowed.
//
// A database without free pages stops growing while twice the reserve is left. Free pages lower that threshold, because
// a write will probably reuse them, and then needs room only for its log. They lower it gradually, because they may be
// too scattered to use: the database then grows to the new threshold, and further deletes lower it again.
func (s space) fits(bytes, reserve int64) bool {
	freeShare := float64(s.size-s.inUse) / float64(max(s.size, 2*reserve))
	threshold := float64(reserve) * max(2-4*freeShare, 0.5)
	return float64(s.room-writeCopies*bytes) >= threshold
}

// intercept is a gRPC interceptor for etcd's clients.
func (g *spaceGuard) intercept(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler,
) (any, error) {
	if g.server.Load() == nil {
		return nil, rpctypes.ErrGRPCNoLeader // Clients retry.
	}
	switch request.(type) {
	case *etcdserverpb.PutRequest, *etcdserverpb.TxnRequest, *etcdserverpb.LeaseGrantRequest:
		if bytes := new(storage.BackendQuota).Cost(request); bytes > 0 {
			return g.write(int64(bytes), func() (any, error) { return handle(ctx, request) })
		}
	}
	response, err := handle(ctx, request)
	// The request fails if its revision has already been compacted.
	if err == nil && len(metadata.ValueFromIncomingContext(ctx, compactionHint)) > 0 {
		g.compactionRequested.Store(true)
	}
	if status, ok := response.(*etcdserverpb.StatusResponse); ok && err == nil {
		err = g.amend(status)
	}
	return response, err
}

func (g *spaceGuard) write(bytes int64, apply func() (any, error)) (any, error) {
	inFlight := g.inFlight.Add(bytes)
	defer g.inFlight.Add(-bytes)
	// etcd commits to the database every 100 ms, so a measurement can lag. The wide margin covers that.
	if s, err := g.measure(); err == nil && s.room-writeCopies*inFlight >= 16*g.limits.reserve {
		return apply()
	}

	g.oneByOne.Lock()
	defer g.oneByOne.Unlock()
	s, err := g.measure()
	if err != nil {
		return nil, err
	}
	if !s.fits(bytes, g.limits.reserve) {
		return nil, rpctypes.ErrGRPCNoSpace
	}
	defer g.server.Load().Backend().ForceCommit() // The next measurement then includes this write.
	return apply()
}

// amend makes etcd's status show the guard's limits. Migrations, alerts and "kubectl skewsafe" rely on it.
func (g *spaceGuard) amend(status *etcdserverpb.StatusResponse) error {
	s, err := g.measure()
	if err != nil {
		return err
	}
	status.DbSizeQuota = min(g.limits.quota, s.size+max(s.free-g.limits.reserve, 1))
	if s.full(g.limits.reserve) {
		status.Errors = append(status.Errors, etcdserverpb.AlarmType_NOSPACE.String())
	}
	return nil
}

// full reports whether writes of an ordinary size are refused.
func (s space) full(reserve int64) bool { return !s.fits(reserve/128, reserve) }
