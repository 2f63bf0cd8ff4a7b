package coordinator

import (
	"context"
	"errors"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
)

// ErrFenced means that etcd stored nothing, because the write's guard no longer held.
//
// It has to be an error. Reported as a failed comparison, it would turn a create into AlreadyExists and make an
// update retry forever.
var ErrFenced = errors.New("the storage record changed, or this replica's lease in etcd expired")

// Guard is the condition of a write's etcd transaction: the storage record's state is unchanged, and the replica's
// member key still exists. A write whose guard fails is "fenced". etcd evaluates the guard, so process pauses and clock
// skew cannot defeat it.
type Guard struct {
	// The ModRevision of stateKey must equal epoch.
	stateKey string
	epoch    int64
	// The CreateRevision of memberKey must equal joined.
	memberKey string
	joined    int64
}

type guardKey struct{}

// WithGuard returns a context under which stores may write.
func WithGuard(ctx context.Context, g Guard) context.Context {
	return context.WithValue(ctx, guardKey{}, g)
}

func (g Guard) isMember() bool { return g.epoch != 0 && g.joined != 0 }

func (g Guard) sameEpoch() clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(g.stateKey), "=", g.epoch)
}

func (g Guard) sameMember() clientv3.Cmp {
	return clientv3.Compare(clientv3.CreateRevision(g.memberKey), "=", g.joined)
}

// conditions returns the guard's comparisons for a transaction. A put requires the member key. A delete does not,
// because it stores nothing, and a replica cannot create its member key while etcd is full.
func (g Guard) conditions(ops []clientv3.Op) ([]clientv3.Cmp, error) {
	if !slices.ContainsFunc(ops, clientv3.Op.IsPut) {
		return []clientv3.Cmp{g.sameEpoch()}, nil
	}
	if !g.isMember() {
		return nil, ErrFenced
	}
	return []clientv3.Cmp{g.sameEpoch(), g.sameMember()}, nil
}

// commit calls commitAt with the guard's conditions added.
func (g Guard) commit(ctx context.Context, kv clientv3.KV, key string, revision int64, conditions []clientv3.Cmp,
	ops ...clientv3.Op,
) (outcome, error) {
	own, err := g.conditions(ops)
	if err != nil {
		return outcome{}, err
	}
	return commitAt(ctx, kv, key, revision, append(own, conditions...), ops...)
}

// outcome is the result of a transaction that committed, or that found its key changed.
type outcome struct {
	succeeded bool
	revision  int64
	// current is the key as it stands, if the transaction failed and the key exists.
	current *mvccpb.KeyValue
}

// commitAt runs ops in one round trip, if key is still at revision and the conditions hold. A changed key is reported
// as a conflict even if a condition failed too, since the next attempt checks the conditions again. Any other failed
// condition returns ErrFenced.
func commitAt(ctx context.Context, kv clientv3.KV, key string, revision int64, conditions []clientv3.Cmp,
	ops ...clientv3.Op,
) (outcome, error) {
	conditions = append(conditions, clientv3.Compare(clientv3.ModRevision(key), "=", revision))
	response, err := kv.Txn(ctx).If(conditions...).Then(ops...).Else(clientv3.OpGet(key)).Commit()
	if err != nil {
		return outcome{}, err
	}
	result := outcome{succeeded: response.Succeeded, revision: response.Header.Revision}
	if response.Succeeded {
		return result, nil
	}
	if kvs := response.Responses[0].GetResponseRange().Kvs; len(kvs) > 0 {
		result.current = kvs[0]
	}
	if result.current.GetModRevision() == revision {
		return outcome{}, ErrFenced
	}
	return result, nil
}

// guarded overrides the two calls through which an etcd3 store writes.
type guarded struct{ *kubernetes.Client }

func (c guarded) OptimisticPut(ctx context.Context, key string, value []byte, revision int64,
	opts kubernetes.PutOptions,
) (kubernetes.PutResponse, error) {
	result, err := c.commit(ctx, key, revision, clientv3.OpPut(key, string(value), clientv3.WithLease(opts.LeaseID)))
	if IsTooLarge(err) {
		err = tooLargeError{size: len(value)}
	}
	return kubernetes.PutResponse{Succeeded: result.succeeded, Revision: result.revision, KV: result.current}, err
}

func (c guarded) OptimisticDelete(ctx context.Context, key string, revision int64, _ kubernetes.DeleteOptions,
) (kubernetes.DeleteResponse, error) {
	result, err := c.commit(ctx, key, revision, clientv3.OpDelete(key))
	return kubernetes.DeleteResponse{Succeeded: result.succeeded, Revision: result.revision, KV: result.current}, err
}

func (c guarded) commit(ctx context.Context, key string, revision int64, ops ...clientv3.Op) (outcome, error) {
	g, ok := ctx.Value(guardKey{}).(Guard)
	if !ok {
		return outcome{}, errors.New("this storage is read-only")
	}
	return g.commit(ctx, c.KV, key, revision, nil, ops...)
}
