package coordinator

import (
	"context"
	"errors"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// FirstPage sorts before the name of any object.
	FirstPage = "\x00"
	// keysPerList is how many keys a scan lists at once. For each list etcd counts all the remaining keys, so short
	// lists make a long scan slow.
	keysPerList = 1000
	// maxValuesPerRead bounds the memory of one read at 24 MiB, since etcd cannot limit a read by bytes.
	maxValuesPerRead = 16
	// The first scan delays the server's start, so it reads as much at once as a watch cache's first list may.
	quickKeysPerList   = 10_000
	quickValuesPerRead = 1000
)

// Objects reads and rewrites the raw values of one resource. The storage's own List is unsuitable, because it hides the
// version in which each object is stored, and fails at the first object that cannot be decoded.
type Objects struct {
	client *Client
	prefix string
}

// Objects returns the objects whose keys start with prefix.
func (c *Client) Objects(prefix string) Objects { return Objects{client: c, prefix: prefix} }

// Name returns "namespace/name", or the name alone.
func (o Objects) Name(kv *mvccpb.KeyValue) string {
	return strings.TrimPrefix(string(kv.Key), o.prefix)
}

// Exist reports whether there is any object.
func (o Objects) Exist(ctx context.Context) (bool, error) {
	response, err := o.client.get(ctx, o.prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
	return err == nil && response.Count > 0, err
}

// Rewrite replaces the value of kv under the guard. It returns false if the object has changed since it was read.
func (o Objects) Rewrite(ctx context.Context, guard Guard, kv *mvccpb.KeyValue, value []byte) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	key := string(kv.Key)
	put := clientv3.OpPut(key, string(value), clientv3.WithLease(clientv3.LeaseID(kv.Lease)))
	result, err := guard.commit(ctx, o.client.Client.KV, key, kv.ModRevision, nil, put)
	return result.succeeded, err
}

// Scanner reads objects in the order of their keys, with bounded memory.
type Scanner struct {
	objects Objects
	// next is the name at which the scan continues, or empty at the end.
	next string
	// keys are the listed keys from next on, and unlisted counts those after them.
	keys     []*mvccpb.KeyValue
	unlisted int64
	// perRead doubles while values are small, up to limit. A read that times out halves both.
	perRead, limit int
	perList        int64
}

// Scan starts at the name from.
func (o Objects) Scan(from string) *Scanner {
	return &Scanner{objects: o, next: from, perRead: 1, limit: maxValuesPerRead, perList: keysPerList}
}

// ScanQuickly returns a scanner of all objects that uses more memory, and far fewer round trips.
func (o Objects) ScanQuickly() *Scanner {
	return &Scanner{
		objects: o, next: FirstPage, perRead: maxValuesPerRead, limit: quickValuesPerRead, perList: quickKeysPerList,
	}
}

// Next returns the name at which the scan continues. It is empty at the end.
func (s *Scanner) Next() string { return s.next }

// Remaining counts the objects that Page has yet to return, as of the last list.
func (s *Scanner) Remaining() int64 { return int64(len(s.keys)) + s.unlisted }

// Page returns at most maxObjects objects. It stops reading once it holds maxBytes.
func (s *Scanner) Page(ctx context.Context, maxObjects, maxBytes int) ([]*mvccpb.KeyValue, error) {
	var page []*mvccpb.KeyValue
	for size := 0; s.next != "" && len(page) < maxObjects && size < maxBytes; {
		kvs, err := s.read(ctx, min(s.perRead, maxObjects-len(page)))
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil && s.perRead > 1 {
			s.perRead /= 2
			s.limit = s.perRead
			continue
		}
		if err != nil {
			return nil, err
		}
		largest := 1
		for _, kv := range kvs {
			size += len(kv.Value)
			largest = max(largest, len(kv.Value))
		}
		s.perRead = max(1, min(2*s.perRead, s.limit, maxBytes/largest))
		page = append(page, kvs...)
	}
	return page, nil
}

// read returns the values of the next n keys, without those that were deleted since they were listed.
func (s *Scanner) read(ctx context.Context, n int) ([]*mvccpb.KeyValue, error) {
	o := s.objects
	if len(s.keys) == 0 {
		toEnd := clientv3.WithRange(clientv3.GetPrefixRangeEnd(o.prefix))
		list, err := o.client.get(ctx, o.prefix+s.next, toEnd, clientv3.WithKeysOnly(), clientv3.WithLimit(s.perList))
		if err != nil {
			return nil, err
		}
		s.keys = list.Kvs
		s.unlisted = list.Count - int64(len(list.Kvs))
	}
	if len(s.keys) == 0 {
		s.next = ""
		return nil, nil
	}

	end := string(s.keys[min(n, len(s.keys))-1].Key) + "\x00"
	response, err := o.client.get(ctx, o.prefix+s.next, clientv3.WithRange(end), clientv3.WithLimit(int64(n)))
	if err != nil {
		return nil, err
	}
	if response.More { // Objects were created in the range.
		end = string(response.Kvs[len(response.Kvs)-1].Key) + "\x00"
	}
	for len(s.keys) > 0 && string(s.keys[0].Key) < end {
		s.keys = s.keys[1:]
	}
	s.next = strings.TrimPrefix(end, o.prefix)
	if s.Remaining() == 0 {
		s.next = ""
	}
	return response.Kvs, nil
}
