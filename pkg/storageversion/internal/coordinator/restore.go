package coordinator

import (
	"context"
	"errors"
	"sync"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

var errRestored = record.FatalError{Message: "etcd has lost writes that this replica has seen, as after a restore " +
	"from a backup, so its watch caches are wrong. Start the replica again. Restore with etcdutl's --bump-revision " +
	"and --mark-compacted, so that clients discard their caches too"}

// seen is the latest that the watches of a connection have received.
type seen struct {
	revision int64
	// The last event was for key, at keyRevision.
	key         string
	keyRevision int64
	deleted     bool
}

// watchLog notices a restore of etcd. After one, the etcd client resumes each watch from a revision that now means
// something else, and reports no error. But a restore always breaks the watches' streams, so it is enough to check
// after each break that etcd still has what they had received.
type watchLog struct {
	// broken is signalled when there is something to check.
	broken chan struct{}

	mu        sync.Mutex
	latest    seen
	unchecked *seen
}

func (l *watchLog) intercept(ctx context.Context, description *grpc.StreamDesc, connection *grpc.ClientConn,
	method string, open grpc.Streamer, options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	stream, err := open(ctx, description, connection, method, options...)
	if err != nil {
		return nil, err
	}
	return loggedStream{ClientStream: stream, log: l, cancelled: ctx.Err}, nil
}

type loggedStream struct {
	grpc.ClientStream
	log       *watchLog
	cancelled func() error
}

func (s loggedStream) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	response, isWatch := message.(*etcdserverpb.WatchResponse)
	if isWatch && err == nil {
		s.log.note(response)
	} else if isWatch && s.cancelled() == nil {
		s.log.noteBreak()
	}
	return err
}

func (l *watchLog) note(response *etcdserverpb.WatchResponse) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latest.revision = max(l.latest.revision, response.GetHeader().GetRevision())
	if n := len(response.Events); n > 0 && response.Events[n-1].Kv.ModRevision > l.latest.keyRevision {
		event := response.Events[n-1]
		l.latest.key = string(event.Kv.Key)
		l.latest.keyRevision = event.Kv.ModRevision
		l.latest.deleted = event.Type == mvccpb.DELETE
	}
}

func (l *watchLog) noteBreak() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unchecked == nil {
		l.unchecked = new(l.latest)
	}
	select {
	case l.broken <- struct{}{}:
	default:
	}
}

// checkNotRestored returns errRestored if etcd lacks what the watches had received before they last broke.
func (c *Client) checkNotRestored(ctx context.Context) error {
	l := c.watches
	l.mu.Lock()
	before := l.unchecked
	l.mu.Unlock()
	if before == nil {
		return nil
	}
	if err := c.checkStillHas(ctx, *before); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unchecked = nil
	return nil
}

func (c *Client) checkStillHas(ctx context.Context, before seen) error {
	now, err := c.get(ctx, c.Keys.root)
	switch {
	case err != nil:
		return err
	case now.Header.Revision < before.revision:
		return errRestored
	case before.key == "":
		return nil
	}
	// New writes may already have taken the revision past the old one.
	then, err := c.get(ctx, before.key, clientv3.WithRev(before.keyRevision), clientv3.WithKeysOnly())
	switch {
	case errors.Is(err, rpctypes.ErrCompacted): // The watches get that error too, and their caches list again.
		return nil
	case err != nil:
		return err
	case before.deleted && len(then.Kvs) == 0:
		return nil
	case !before.deleted && len(then.Kvs) == 1 && then.Kvs[0].ModRevision == before.keyRevision:
		return nil
	}
	return errRestored
}
