package embeddedetcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"k8s.io/klog/v2"
)

// retryInterval is long because a defragmentation that fails blocks requests while it tries.
const retryInterval = time.Minute

// limits are the thresholds for writes and for maintenance. Sizes are in bytes.
type limits struct {
	// quota is the size that the database stays below.
	quota int64
	// reserve scales the room, on the volume and below the quota, that is kept for deletes and maintenance.
	reserve int64
	// slack is the amount of old revisions, or of free pages, below which they are not reclaimed.
	slack int64
	// interval is the time between checks. A compaction also keeps at least this much history for lagging watches.
	interval time.Duration
	// free measures the volume of a directory.
	free func(dir string) (int64, error)
	// syncDirectory makes the entries of a directory durable.
	syncDirectory func(dir string) error
}

var defaultLimits = limits{
	quota:    2 << 30,
	reserve:  16 << 20,
	slack:    32 << 20,
	interval: 2 * time.Second,
	free:     freeOnVolume,

	syncDirectory: syncDirectory,
}

// maintainer does what an operator would do with etcdctl: compact, defragment and disarm.
//
// k8s.io/apiserver compacts too, but that is not enough. It keeps 5 to 10 minutes of history regardless of size, it
// never shrinks the file, and it fails when etcd is full, because each compaction begins with a write.
type maintainer struct {
	server *etcdserver.EtcdServer
	guard  *spaceGuard
	limits limits

	// liveBytes is the smallest size in use since the last compaction. What exceeds it may be old revisions.
	liveBytes int64
	// previousRevision is the revision at the previous check.
	previousRevision int64
	// compactedRevision is the revision of the last compaction.
	compactedRevision int64
	// wasFull is true if writes were refused at the previous check.
	wasFull bool
}

// run checks until ctx ends.
func (m *maintainer) run(ctx context.Context) {
	for delay := m.limits.interval; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
		delay = m.limits.interval
		if !m.check(ctx) {
			delay = retryInterval
		}
	}
}

// check does any maintenance that is due, and reports whether it succeeded. A failure is only logged, because etcd is
// still serving.
func (m *maintainer) check(ctx context.Context) bool {
	revision := m.server.KV().Rev()
	err := errors.Join(m.compactIfDue(ctx), m.defragmentIfDue(ctx), m.resumeWrites(ctx))
	m.previousRevision = revision
	if err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Maintenance of the embedded etcd failed", "retryAfter", retryInterval)
	}
	return err == nil
}

// scarce reports whether the guard refuses writes that make the database grow, or soon will.
func (m *maintainer) scarce(s space) bool { return s.room < 3*m.limits.reserve }

// compactIfDue compacts when old revisions exceed the size of the live data, when room is scarce, or when a migration
// waits for it.
func (m *maintainer) compactIfDue(ctx context.Context) error {
	s, err := m.guard.measure()
	if err != nil {
		return err
	}
	// Pages that a read still held at the last compaction count as free only after a later commit, and an etcd that
	// refuses writes makes none.
	if m.scarce(s) && s.free >= m.limits.reserve/2 {
		m.server.Backend().ForceCommit()
	}
	m.liveBytes = min(m.liveBytes, s.inUse)
	halfOfTheRoom := (s.size + s.room - m.liveBytes) / 2
	allowedHistory := min(max(m.liveBytes, m.limits.slack), halfOfTheRoom)
	isUrgent := m.guard.compactionRequested.Swap(false) || m.scarce(s)
	due := isUrgent || s.inUse-m.liveBytes > allowedHistory
	if !due || m.previousRevision == m.compactedRevision {
		return nil
	}
	if isUrgent {
		if err := m.shortenLog(ctx); err != nil {
			return err
		}
	}

	revision := m.previousRevision
	_, err = m.server.Compact(ctx, &etcdserverpb.CompactionRequest{Revision: revision, Physical: true})
	if err != nil && !errors.Is(err, mvcc.ErrCompacted) {
		return fmt.Errorf("compacting to revision %d: %w", revision, err)
	}
	m.compactedRevision = revision
	// bbolt releases a transaction's pages when the next one begins, and counts them as free when that one ends.
	database := m.server.Backend()
	database.ForceCommit()
	database.ForceCommit()
	m.liveBytes = database.SizeInUse()
	klog.FromContext(ctx).V(2).Info("Compacted the embedded etcd", "revision", revision, "bytesInUse", m.liveBytes)
	return nil
}

// shortenLog makes etcd release the files of its write-ahead log, which it does after every snapshotCount entries.
// Listing the alarms adds an entry and changes nothing. etcd's ForceSnapshot is not safe to call from outside.
func (m *maintainer) shortenLog(ctx context.Context) error {
	for range snapshotCount + 1 {
		if _, err := m.server.Alarm(ctx, &etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_GET}); err != nil {
			return fmt.Errorf("shortening the write-ahead log: %w", err)
		}
	}
	return nil
}

// defragmentIfDue defragments when free pages exceed the size of the live data, or when room is scarce and they are a
// tenth of the database. It does so only if the volume has room for the copy that this makes.
func (m *maintainer) defragmentIfDue(ctx context.Context) error {
	s, err := m.guard.measure()
	if err != nil {
		return err
	}
	// Writes reuse free pages, and defragmenting blocks requests, so a busy etcd may keep more.
	allowedFree := max(s.inUse, 4*m.limits.slack)
	if m.server.KV().Rev() == m.previousRevision {
		allowedFree = max(s.inUse, m.limits.slack)
		if m.scarce(s) {
			allowedFree = max(s.size/10, m.limits.reserve/16)
		}
	}
	// The copy fills its pages to 90%, and the log may need a new file in the meantime.
	needed := s.inUse + s.inUse/8 + m.limits.reserve/2
	if s.size-s.inUse <= allowedFree || s.free < needed {
		return nil
	}

	if err := m.server.Defragment(); err != nil {
		// etcd leaves the partial copy behind.
		return errors.Join(fmt.Errorf("defragmenting: %w", err), removeMatches(m.guard.dir, partialCopies))
	}
	klog.FromContext(ctx).Info("Defragmented the embedded etcd", "fromBytes", s.size, "toBytes", m.server.Backend().Size())
	return nil
}

// resumeWrites clears etcd's NOSPACE alarms once there is room, and logs when writes stop or resume. The guard prevents
// those alarms, but a directory can have one from an earlier release.
func (m *maintainer) resumeWrites(ctx context.Context) error {
	s, err := m.guard.measure()
	if err != nil {
		return err
	}
	full := s.full(m.limits.reserve)
	if full && !m.wasFull {
		klog.FromContext(ctx).Error(nil, "The embedded etcd is full, and refuses writes until you delete objects. "+
			"If the volume is the limit, you can enlarge it instead",
			"databaseBytes", s.size, "quotaBytes", m.limits.quota, "freeBytesOnVolume", s.free)
	} else if !full && m.wasFull {
		klog.FromContext(ctx).Info("The embedded etcd has room again")
	}
	m.wasFull = full
	if full {
		return nil
	}
	for _, alarm := range alarmsOfType(m.server, etcdserverpb.AlarmType_NOSPACE) {
		_, err := m.server.Alarm(ctx, &etcdserverpb.AlarmRequest{
			Action:   etcdserverpb.AlarmRequest_DEACTIVATE,
			MemberID: alarm.MemberID,
			Alarm:    alarm.Alarm,
		})
		if err != nil {
			return fmt.Errorf("clearing the NOSPACE alarm: %w", err)
		}
	}
	return nil
}

func alarmsOfType(server *etcdserver.EtcdServer, kind etcdserverpb.AlarmType) []*etcdserverpb.AlarmMember {
	return slices.DeleteFunc(server.Alarms(), func(alarm *etcdserverpb.AlarmMember) bool { return alarm.Alarm != kind })
}
