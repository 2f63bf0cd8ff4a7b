// Package coordinator makes all of the library's calls to etcd: membership, snapshots of the record, fenced commits
// and scans. The rules that it applies are in package record.
package coordinator

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	grpcprom "github.com/grpc-ecosystem/go-grpc-middleware/providers/prometheus"
	"github.com/prometheus/client_golang/prometheus"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/server/egressselector"
	"k8s.io/apiserver/pkg/storage/etcd3"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/component-base/tracing"
	"k8s.io/utils/clock"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/upstream"
)

const (
	// connectTimeout is how long a stock server waits for etcd at start.
	connectTimeout = 20 * time.Second
	// callTimeout bounds each call to etcd that no API client is waiting for.
	callTimeout = 10 * time.Second
)

// Client is one connection to etcd. A store that is built on its Etcd can write only with a context from WithGuard.
type Client struct {
	upstream.Etcd
	Keys          Keys
	stopCompactor func()
	watches       *watchLog
}

// NewClient does not wait for etcd. Check does.
func NewClient(config storagebackend.Config) (*Client, error) {
	c := &Client{Keys: newKeys(config.Prefix), stopCompactor: func() {}}
	c.watches = &watchLog{broken: make(chan struct{}, 1)}
	etcdConfig, err := clientConfig(config.Transport)
	if err != nil {
		return nil, err
	}
	etcdConfig.DialOptions = append(etcdConfig.DialOptions, grpc.WithChainStreamInterceptor(c.watches.intercept))
	etcd, err := kubernetes.New(etcdConfig)
	if err != nil {
		return nil, err
	}
	etcd.KV = etcd3.NewETCDLatencyTracker(etcd.KV)
	etcd.Kubernetes = guarded{etcd}
	c.Client = etcd
	if config.CompactionInterval != 0 {
		// Upstream's compactor for each endpoint would stop for the whole process when one of its users stops.
		compactor := etcd3.NewCompactor(etcd.Client, config.CompactionInterval, clock.RealClock{}, nil)
		c.Compactor = compactor
		c.stopCompactor = compactor.Stop
	}
	return c, nil
}

// Check returns once etcd has answered, and has shown that it supports the guard.
func (c *Client) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	etcd, key := c.Client, c.Keys.root
	if _, err := etcd.KV.Get(ctx, key); err != nil {
		return fmt.Errorf("no answer from etcd at %q: check --etcd-servers and the --etcd-*file flags: %w",
			etcd.Endpoints(), err)
	}
	// kine serves reads, but supports only the few transaction forms that kube-apiserver sends. This transaction
	// detects that, and writes nothing.
	g := Guard{stateKey: key, memberKey: key}
	_, err := etcd.Txn(ctx).If(g.sameEpoch(), g.sameMember()).Then(clientv3.OpGet(key)).Commit()
	if code := codeOf(err); code == codes.InvalidArgument || code == codes.Unimplemented {
		return fmt.Errorf("the server at %q rejects a transaction with several comparisons, as kine does. "+
			"Each write needs one: point --etcd-servers at a real etcd: %w", etcd.Endpoints(), err)
	}
	return nil
}

// Close stops the compactor and closes the connection.
func (c *Client) Close() error {
	c.stopCompactor()
	return c.Client.Close()
}

func (c *Client) get(ctx context.Context, key string, opts ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return c.Client.KV.Get(ctx, key, opts...)
}

// RecordUIDs returns the UID of each record that is not damaged.
func (c *Client) RecordUIDs(ctx context.Context) ([]types.UID, error) {
	response, err := c.get(ctx, c.Keys.root, clientv3.WithPrefix())
	if err != nil {
		return nil, err
	}
	var uids []types.UID
	for _, kv := range response.Kvs {
		_, dir, _ := c.Keys.split(kv.Key)
		if uid := parseOrZero[record.Record](kv).UID; dir == RecordsDir && uid != "" {
			uids = append(uids, uid)
		}
	}
	return uids, nil
}

// getKey returns nil if the key does not exist.
func (c *Client) getKey(ctx context.Context, key string) (*mvccpb.KeyValue, error) {
	response, err := c.get(ctx, key)
	if err != nil || len(response.Kvs) == 0 {
		return nil, err
	}
	return response.Kvs[0], nil
}

// commit runs ops if the conditions hold. The caller reads again to see whether they did.
func (c *Client) commit(ctx context.Context, conditions []clientv3.Cmp, ops ...clientv3.Op) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := c.Client.Txn(ctx).If(conditions...).Then(ops...).Commit()
	return err
}

func clientConfig(t storagebackend.TransportConfig) (clientv3.Config, error) {
	calls := callMetrics()
	config := clientv3.Config{
		Endpoints: t.ServerList,
		// This is gRPC's minimum. An unresponsive connection is then replaced soon after our lease expires.
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: 5 * time.Second,
		Logger:               zap.NewNop(), // Each failure reaches a caller, which reports it.
		DialOptions: []grpc.DialOption{
			grpc.WithChainUnaryInterceptor(calls.UnaryClientInterceptor()),
			grpc.WithChainStreamInterceptor(calls.StreamClientInterceptor()),
			grpc.WithStatsHandler(otelgrpc.NewClientHandler(
				otelgrpc.WithTracerProvider(t.TracerProvider), otelgrpc.WithPropagators(tracing.Propagators()))),
		},
	}
	if t.CertFile+t.KeyFile+t.TrustedCAFile != "" {
		var err error
		files := transport.TLSInfo{CertFile: t.CertFile, KeyFile: t.KeyFile, TrustedCAFile: t.TrustedCAFile}
		config.TLS, err = files.ClientConfig()
		if err != nil {
			return config, fmt.Errorf("loading --etcd-certfile, --etcd-keyfile and --etcd-cafile: %w", err)
		}
	}
	if t.EgressLookup == nil {
		return config, nil
	}
	dial, err := t.EgressLookup(egressselector.Etcd.AsNetworkContext())
	if dial != nil {
		dialTCP := func(ctx context.Context, address string) (net.Conn, error) { return dial(ctx, "tcp", address) }
		config.DialOptions = append(config.DialOptions, grpc.WithContextDialer(dialTCP))
	}
	return config, err
}

// callMetrics returns the collector of the grpc_client_* metrics. Upstream's storage factory registers an unexported
// one on import, which can be obtained from the error for registering a duplicate.
func callMetrics() *grpcprom.ClientMetrics {
	fresh := grpcprom.NewClientMetrics()
	err := legacyregistry.Registerer().Register(fresh)
	if taken, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if existing, ok := taken.ExistingCollector.(*grpcprom.ClientMetrics); ok {
			return existing
		}
	}
	return fresh
}
