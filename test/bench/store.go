package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// store is an etcd, with its default fsync, for the servers of one measurement.
type store struct {
	*controlplane.Etcd
	host *controlplane.Host
}

func newStore(t controlplane.T, host *controlplane.Host) store {
	return store{controlplane.StartEtcd(t, 1), host}
}

func (s store) options(program string, flags ...string) controlplane.ServerOptions {
	return controlplane.ServerOptions{Program: program, Flags: append([]string{"--etcd-servers=" + s.URLs()[0]}, flags...)}
}

func (s store) serve(t controlplane.T, program string, flags ...string) *client {
	return newClient(t, s.host.StartServer(t, s.options(program, flags...)))
}

// roundTrips counts the reads and transactions that etcd has been sent.
func (s store) roundTrips(t controlplane.T) float64 {
	return metric(t, &rest.Config{Host: s.URLs()[0]}, "grpc_server_started_total", `grpc_service="etcdserverpb.KV"`)
}

func poolKey(name string) string {
	return controlplane.WorkerPoolKey(controlplane.EtcdPrefix, "default", name)
}

func poolName(i int) string { return fmt.Sprint("pool-", i) }

// fill stores n WorkerPools: one through the server, and copies of its bytes straight into etcd, which is quicker.
func (s store) fill(t controlplane.T, server *client, n int) {
	server.create(t, "pool-", 1)
	original := s.Value(t, poolKey(poolName(0)))
	var meta metav1.PartialObjectMetadata
	must(t, json.Unmarshal(original, &meta))
	const batch = 100
	inParallel(t, 4, (n+batch-1)/batch, func(ctx context.Context, b int) error {
		var puts []clientv3.Op
		for i := max(1, b*batch); i < min(n, (b+1)*batch); i++ {
			value := bytes.Replace(original, []byte(meta.Name), []byte(poolName(i)), 1)
			puts = append(puts, clientv3.OpPut(poolKey(poolName(i)), string(bytes.Replace(value, []byte(meta.UID), []byte(uuid.NewUUID()), 1))))
		}
		_, err := s.Client.Txn(ctx).Then(puts...).Commit()
		return err
	})
}

// fillAsV1beta1 is fill through a replica that prefers v1beta1. Until that replica stops, no other can switch to v1.
func (s store) fillAsV1beta1(t controlplane.T, n int) (old *client) {
	old = s.serve(t, controlplane.Skewsafe, preferV1beta1, "--watch-cache=false")
	s.fill(t, old, n)
	return old
}

// timeRewrites calls trigger, and returns the seconds from the first to the last of the n writes of WorkerPools that follow.
func (s store) timeRewrites(t controlplane.T, n int, trigger func()) float64 {
	ctx, cancel := context.WithTimeout(t.Context(), 5*controlplane.Timeout)
	defer cancel()
	writes := s.Client.Watch(ctx, poolKey(""), clientv3.WithPrefix(), clientv3.WithCreatedNotify())
	<-writes
	seconds := make(chan float64, 1)
	go func() {
		defer close(seconds)
		var first time.Time
		for response := range writes {
			if first.IsZero() {
				first = time.Now()
			}
			if n -= len(response.Events); n <= 0 {
				seconds <- time.Since(first).Seconds()
				return
			}
		}
	}()
	trigger()
	result, ok := <-seconds
	if !ok {
		t.Fatalf("%d objects were never rewritten", n)
	}
	return result
}

// startToReady starts a server, and returns the seconds until its /readyz passes.
func (s store) startToReady(t controlplane.T, program string, flags ...string) (*client, float64) {
	options := s.options(program, flags...)
	options.NoWait = true
	server := s.host.StartServer(t, options)
	seconds := secondsUntil(t, time.Now(), func() error { return server.Ready(t) })
	return newClient(t, server), seconds
}
