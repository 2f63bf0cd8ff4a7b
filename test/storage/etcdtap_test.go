package storage

import (
	"errors"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// tap stands between a replica and etcd. It forwards every call, and can hold up one transaction.
type tap struct {
	*fleet
	flag string
	etcd *grpc.ClientConn
	next atomic.Pointer[hold]
}

// hold is a transaction on its way to etcd.
type hold struct {
	key               string
	reached, released chan struct{}
	succeeded         chan bool
}

func (f *fleet) startTap() *tap {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	f.check(err)
	etcd, err := grpc.NewClient(f.host.Etcd.Members[0].Addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	f.check(err)
	t := &tap{fleet: f, flag: "--etcd-servers=http://" + listener.Addr().String(), etcd: etcd}
	server := grpc.NewServer(grpc.UnknownServiceHandler(t.forward), grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second}))
	go func() { _ = server.Serve(listener) }()
	f.t.Cleanup(func() { server.Stop(); _ = etcd.Close() })
	return t
}

// during holds up the first transaction in which write puts or deletes the pool, and calls meanwhile.
// It tells whether etcd then accepted that transaction. The write as a whole must succeed.
func (t *tap) during(name string, write func() error, meanwhile func()) (accepted bool) {
	t.t.Helper()
	h := &hold{key: t.key(name), reached: make(chan struct{}), released: make(chan struct{}), succeeded: make(chan bool, 1)}
	t.next.Store(h)
	result := make(chan error, 1)
	go func() { result <- write() }()
	select {
	case <-h.reached:
	case err := <-result:
		t.t.Fatalf("the write ended without reaching etcd: %v", err)
	case <-time.After(controlplane.Timeout):
		t.t.Fatal("the write never reached etcd")
	}
	meanwhile()
	close(h.released)
	t.check(<-result)
	return <-h.succeeded
}

// forward relays one call. An Empty keeps all of any message, as unknown fields.
func (t *tap) forward(_ any, client grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(client)
	headers, _ := metadata.FromIncomingContext(client.Context())
	ctx := metadata.NewOutgoingContext(client.Context(), headers)
	if method == "/etcdserverpb.KV/Txn" {
		request, response := &etcdserverpb.TxnRequest{}, &etcdserverpb.TxnResponse{}
		if err := client.RecvMsg(request); err != nil {
			return err
		}
		if h := t.next.Load(); h != nil && writes(request, h.key) && t.next.CompareAndSwap(h, nil) {
			close(h.reached)
			select {
			case <-h.released:
			case <-ctx.Done():
			}
			defer func() { h.succeeded <- response.Succeeded }()
		}
		if err := t.etcd.Invoke(ctx, method, request, response); err != nil {
			return err
		}
		return client.SendMsg(response)
	}

	etcd, err := t.etcd.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return err
	}
	go func() {
		_ = relay(client.RecvMsg, etcd.SendMsg)
		_ = etcd.CloseSend()
	}()
	return relay(etcd.RecvMsg, client.SendMsg)
}

func relay(receive, send func(any) error) error {
	for {
		message := &emptypb.Empty{}
		if err := receive(message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := send(message); err != nil {
			return err
		}
	}
}

func writes(request *etcdserverpb.TxnRequest, key string) bool {
	return slices.ContainsFunc(request.Success, func(op *etcdserverpb.RequestOp) bool {
		return string(op.GetRequestPut().GetKey()) == key || string(op.GetRequestDeleteRange().GetKey()) == key
	})
}
