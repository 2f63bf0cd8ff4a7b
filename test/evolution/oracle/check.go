package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skewsafe/skewsafe/pkg/storageversion"
	"github.com/skewsafe/skewsafe/test/evolution/plan"
	"github.com/skewsafe/skewsafe/test/evolution/widgets"
)

// snapshot is a fleet's keys at one revision, so that its record is judged against the objects of the same instant.
type snapshot struct {
	keys   []*mvccpb.KeyValue
	record storageversion.Record
}

func (f *fleet) snapshot() snapshot {
	response, err := f.etcd.Client.Get(f.t.Context(), f.prefix+"/", clientv3.WithPrefix())
	f.must(err)
	s := snapshot{keys: response.Kvs}
	for _, kv := range s.keys {
		if strings.HasSuffix(string(kv.Key), "/_storageversion/"+widgets.Kind.Group+"/records/widgets") {
			f.must(json.Unmarshal(kv.Value, &s.record))
		}
	}
	return s
}

// restore copies a snapshot to a new prefix, as it would be once every replica had stopped.
func (f *fleet) restore(s snapshot) (prefix string) {
	prefix = fmt.Sprintf("%s-copy-%d", f.prefix, f.next())
	var puts []clientv3.Op
	for _, kv := range s.keys {
		if kv.Lease == 0 {
			puts = append(puts, clientv3.OpPut(prefix+strings.TrimPrefix(string(kv.Key), f.prefix), string(kv.Value)))
		}
	}
	_, err := f.etcd.Client.Txn(f.t.Context()).Then(puts...).Commit()
	f.must(err)
	return prefix
}

// check judges the storage record.
func (f *fleet) check() {
	s := f.snapshot()
	oldest := f.indexOf(s.record.OldestRelease)
	f.note("The record names %s, with %+v.", s.record.OldestRelease, s.record.State)
	f.checkPromise(s.record)
	for _, r := range f.live {
		if r.index >= oldest {
			r.verifyAll()
		}
	}
	// With protobuf, a replica that has removed a field ends the claim for older ones, and may then have been stopped.
	if safe := f.builds[oldest:max(oldest, f.newest().index+1)]; len(safe) > 0 {
		f.rollBackCopy(s, plan.Pick(f.random, []*build{safe[0], plan.Pick(f.random, safe)}))
	}
}

// rollBackCopy rolls a copy of the fleet back to a release, which updates and deletes every object. In between, the
// fleet's newest release must still find what it stored too.
func (f *fleet) rollBackCopy(s snapshot, target *build) {
	f.note("A copy rolls back to %s.", target.Number())
	f.tally.Checks++
	onCopy := settings{prefix: f.restore(s)}
	start := func(b *build) *replica {
		r, err := f.start(b, onCopy)
		if err != nil {
			f.fail(plan.CannotStart, "%s: %v", b.Number(), err)
		}
		return r
	}
	older := start(target)
	older.verifyAll()
	for _, name := range f.names() {
		older.touch(name)
	}
	older.verifyAll()
	if newest := f.newest().build; newest != target {
		f.tally.ChecksOfOlderReleases++
		newer := start(newest)
		newer.verifyAll()
		newer.stop()
	}
	for _, name := range f.names() {
		older.remove(name)
	}
	older.stop()
}

func (r *replica) verifyAll() {
	version := r.anyVersion()
	items, _ := r.get(widgetsPath(version))["items"].([]any)
	if len(items) != len(r.w.objects) {
		r.w.fail(plan.WrongValue, "%s lists %d objects, want %d", r.Number(), len(items), len(r.w.objects))
	}
	for _, item := range items {
		r.verify(item.(document), version)
	}
}

// checkPromise fails if the record has given up a rollback that the operator has not.
func (f *fleet) checkPromise(record storageversion.Record) {
	if f.encoding != record.State.EncodingVersion || len(record.State.PersistedVersions) > 1 {
		f.converted = f.converted || f.encoding != ""
		f.encoding = record.State.EncodingVersion
	}
	// A removed field cannot be kept in protobuf, in another version, or in a list whose elements have no name.
	f.promised = max(f.promised, f.lastRemoval(f.highest, func(removed plan.Field) bool {
		return f.plan.Protobuf || f.converted || (removed.Parent == plan.Items && f.plan.ItemKey != "name")
	}))
	if f.indexOf(record.OldestRelease) > f.promised {
		f.fail(plan.LostRollback, "the record names %s, want %s or older",
			record.OldestRelease, f.builds[f.promised].Number())
	}
}

// checkRoutes asks each replica for the versions and subresources that only others serve.
func (f *fleet) checkRoutes() {
	name := plan.Pick(f.random, f.names())
	for _, r := range f.live {
		for _, other := range f.live {
			version := other.anyVersion()
			for _, subresource := range append([]string{""}, other.Subresources...) {
				want := http.StatusOK
				lacksSubresource := subresource != "" && !slices.Contains(r.Subresources, subresource)
				if lacksSubresource || !slices.Contains(r.Versions, version) {
					want = http.StatusServiceUnavailable
				}
				path := widgetsPath(version, name, subresource)
				if answer := r.send(request{method: http.MethodGet, path: path}); answer.Code != want {
					f.fail(plan.FalseNotFound, "%s answers %d for %s, which %s serves",
						r.Number(), answer.Code, path, other.Number())
				}
			}
		}
	}
}
