package migrate

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/coordinator"
)

const (
	// concurrentPages bounds the memory of all of a server's migrations together.
	concurrentPages = 4
	// defaultQuota is etcd's own default.
	defaultQuota = 2 << 30
	// A migration keeps the database file below maxSizePercent of etcd's quota. The file shrinks only when it is
	// defragmented, but its free pages are reused. The data in use shrinks with each compaction. Up to
	// unthrottledPercent of the quota, a migration need not wait for one.
	maxSizePercent     = 98
	unthrottledPercent = 80
	// A compaction needs space before it frees any, because it copies the live values in each database page that it
	// deletes from. It does so for compactionBatch keys at a time. A page holds up to four large values, so it copies
	// up to copiesPerDelete values for each that it deletes, and in the worst case the data grows by a factor of 1.6.
	// Reserving maxCopiedPercent of the quota covers that for any history: 60% then grows to at most 96%.
	compactionBatch  = 1000
	copiesPerDelete  = 3
	maxCopiedPercent = 38
	// unknownBytes exceeds any quota.
	unknownBytes = 1 << 50
)

// Budget shares memory and etcd's free space among a server's migrations.
type Budget struct {
	etcd  *coordinator.Client
	quota int64
	pages *semaphore.Weighted

	mu   sync.Mutex
	last coordinator.Space
	// pending counts the bytes reserved since the size last changed. etcd updates it only every 100 ms.
	pending int64
	// uncompacted counts the bytes reserved since the last compaction that a pause has observed. It starts as
	// unknownBytes, because another replica may just have been migrating.
	uncompacted int64
	// pauseRevision is etcd's revision at the start of the current pause, or zero.
	pauseRevision int64
}

// NewBudget returns a budget. A quota of zero means the one that etcd reports, or else etcd's default.
func NewBudget(etcd *coordinator.Client, quota int64) *Budget {
	return &Budget{etcd: etcd, quota: quota, pages: semaphore.NewWeighted(concurrentPages), uncompacted: unknownBytes}
}

// Quota returns etcd's quota in bytes, or a negative number if it has none. It asks etcd unless a quota was given.
func (b *Budget) Quota(ctx context.Context) (int64, error) {
	if b.quota != 0 {
		return b.quota, nil
	}
	space, err := b.etcd.Space(ctx)
	if err != nil {
		return 0, fmt.Errorf("asking etcd for its quota: %w", err)
	}
	return b.quotaOf(space), nil
}

func (b *Budget) quotaOf(space coordinator.Space) int64 {
	return cmp.Or(b.quota, space.Quota, defaultQuota)
}

// pageBytes returns the size of a page of objects, which is at most 1% of the quota.
func (b *Budget) pageBytes(ctx context.Context) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.last.Size == 0 {
		b.last, _ = b.etcd.Space(ctx) // reserve reports a failure, before anything is written.
	}
	if quota := b.quotaOf(b.last); quota > 0 {
		return int(min(pageBytes, max(1, quota/100)))
	}
	return pageBytes
}

// reserve takes room for objects that have that many bytes in all, or returns the reason why there is none.
func (b *Budget) reserve(ctx context.Context, objects, bytes int) (reason string, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	space, err := b.etcd.Space(ctx)
	// With authentication enabled, etcd may report its status only to root.
	if status.Code(err) == codes.PermissionDenied {
		return "", nil
	}
	if err != nil {
		return "", fmt.Errorf("asking etcd for its size: %w", err)
	}
	if space.Size != b.last.Size || space.InUse != b.last.InUse {
		b.pending = 0
	}
	b.last = space

	quota := b.quotaOf(space)
	maxSize := quota * maxSizePercent / 100
	need := 2 * (b.pending + int64(bytes)) // Doubled, because values do not completely fill the database's pages.
	copied := min(compactionBatch*int64(bytes/objects), quota*maxCopiedPercent/100)
	isUnthrottled := space.InUse+need <= min(quota*unthrottledPercent/100, maxSize-copied)
	// Above that limit, the migration proceeds in rounds between compactions. A round leaves space for the copies that
	// its own rewrites cause, and as much for clients as it takes itself.
	rewritten := b.uncompacted + int64(bytes)
	roundNeed := need + min(copied, copiesPerDelete*rewritten) + rewritten
	fileFits := !space.Full && space.Size+need <= maxSize
	if quota < 0 || (fileFits && (isUnthrottled || space.InUse+roundNeed <= maxSize)) {
		b.pending += int64(bytes)
		b.uncompacted = rewritten
		b.pauseRevision = 0
		return "", nil
	}

	var fix string
	switch {
	case !fileFits:
		fix = "Delete objects if need be, then compact and defragment etcd. Or raise its quota"
	case b.uncompacted > 0:
		fix = "It waits for etcd's next compaction"
	default:
		fix = fmt.Sprintf("The next objects need %s more. Delete objects, or raise the quota",
			formatBytes(space.InUse+roundNeed-maxSize))
	}
	return b.describePause(space, fix), b.pause(ctx, space.Revision)
}

// pause resets uncompacted once etcd has compacted everything that was rewritten before the pause.
func (b *Budget) pause(ctx context.Context, revision int64) error {
	b.pending = 0 // The size is current by the next check.
	if b.uncompacted == 0 {
		return nil
	}
	b.pauseRevision = cmp.Or(b.pauseRevision, revision)
	isCompacted, err := b.etcd.PollCompaction(ctx, b.pauseRevision)
	if isCompacted {
		b.uncompacted = 0
	}
	return err
}

func (b *Budget) describePause(space coordinator.Space, fix string) string {
	var quotaSource string
	switch {
	case b.quota != 0:
		quotaSource = "--storage-migration-etcd-quota sets the quota that the migration assumes"
	case space.Quota == 0:
		quotaSource = "This etcd does not report its quota: if it is not the default, set --storage-migration-etcd-quota"
	default:
		quotaSource = "The quota is etcd's --quota-backend-bytes, or for an embedded etcd its volume, up to 2 GiB"
	}
	return fmt.Sprintf("The migration is paused: etcd's database has %s, of which %s is in use, and its quota is %s. "+
		"%s. %s.", formatBytes(space.Size), formatBytes(space.InUse), formatBytes(b.quotaOf(space)), fix, quotaSource)
}

func formatBytes(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }
