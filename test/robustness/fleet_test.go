package robustness

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// lane is a host and an etcd cluster, on which seeds run one after another. Lanes cannot share a host, because an
// APIService has one backend.
type lane struct {
	host *controlplane.Host
	etcd *controlplane.Etcd
	// service balances the aggregator's connections over the current seed's replicas.
	service    *controlplane.Proxy
	registered bool
}

func newLane(t controlplane.T) *lane {
	return &lane{
		// The host's own resources are hardly read, and their caches would only cost CPU.
		host: controlplane.StartHost(t, "1.28", "--watch-cache=false"),
		// Only processes are killed here, never the machine, so writes are durable without fsync.
		etcd:    controlplane.StartEtcd(t, 3, "--unsafe-no-fsync", fmt.Sprint("--quota-backend-bytes=", etcdQuota)),
		service: controlplane.StartProxy(t),
	}
}

// programs are the binaries that replicas run. If released is empty, current runs in its place.
type programs struct{ current, released string }

// replica is one of a seed's servers, through all of its restarts.
type replica struct {
	*controlplane.Server
	// link carries its connections to etcd.
	link    *controlplane.Proxy
	setting setting
	// released is true while it runs the released binary.
	released atomic.Bool
	// starting is true from a restart until it has been ready.
	starting bool
	isolated bool
	// earlierLogs are those of its earlier processes.
	earlierLogs string
}

// fleet is one seed's replicas, on an etcd prefix of their own.
type fleet struct {
	*lane
	programs programs
	prefix   string
	recorder *recorder
	replicas []*replica
	etcdFull bool
	counts   tally
}

func (f *fleet) start(t controlplane.T, settings []setting) {
	var members, addresses []string
	for _, m := range f.etcd.Members {
		members = append(members, m.Addr)
	}
	for _, s := range settings {
		r := &replica{link: controlplane.StartProxy(t, members...)}
		r.Server = f.host.StartServer(t, f.configure(r, s))
		f.replicas = append(f.replicas, r)
		addresses = append(addresses, r.Addr())
	}
	for _, r := range f.replicas {
		r.WaitReady(t)
	}
	f.service.SetTargets(addresses...)
	if !f.registered {
		f.host.Register(t, f.service, controlplane.V1beta1)
		f.registered = true
	}
}

// configure gives a replica its next setting, and returns the options to start it with.
func (f *fleet) configure(r *replica, s setting) controlplane.ServerOptions {
	r.setting = s
	r.released.Store(s.released && f.programs.released != "")
	program := f.programs.current
	f.counts[starts]++
	if r.released.Load() {
		program = f.programs.released
		f.counts[releasedStarts]++
	}
	return controlplane.ServerOptions{Program: program, NoWait: true, Flags: []string{
		"--emulated-version=skewsafe=" + s.release,
		"--min-compatibility-version=skewsafe=" + s.minCompatibility,
		"--etcd-servers=http://" + r.link.Addr(),
		"--etcd-prefix=" + f.prefix,
		"--etcd-compaction-interval=0", // The plan compacts, after the recorder has caught up.
		"--storage-migration-qps=20",   // Slow enough for faults and writes to happen during a migration.
		"--shutdown-watch-termination-grace-period=1s",
	}}
}

func (f *fleet) do(t controlplane.T, s step) {
	r := f.replicas[s.replica]
	switch s.action {
	case roll, kill, rollBack:
		f.replace(t, r, s)
	case pause:
		r.Pause()
		r.isolated = true
	case cut:
		r.link.Cut()
		r.isolated = true
	case reconnect:
		r.Resume()
		r.link.Restore()
		r.isolated = false
		f.awaitReady(t, r)
	case killLeader:
		f.etcd.Leader(t).Kill()
	case restartEtcd:
		f.restartEtcd(t)
	case compact:
		f.recorder.compact(t)
		f.counts[compactions]++
		if slices.ContainsFunc(f.replicas, func(r *replica) bool { return r.isolated }) {
			f.counts[isolatedCompactions]++
		}
	case fillEtcd:
		f.fillEtcd(t)
		f.etcdFull = true
	case freeEtcd:
		f.recoverFromFullEtcd(t)
	case restartHost:
		f.host.Restart(t)
	case awaitSwitch:
		f.await(t, s, func(now state) bool { return now.Encoding == s.encoding })
	case awaitMigration:
		f.await(t, s, func(now state) bool {
			sameFields := sets.New(now.PersistedFields...).Equal(sets.New(now.AllowedFields...))
			return slices.Equal(now.Persisted, []string{s.encoding}) && sameFields
		})
	}
}

func (f *fleet) recoverFromFullEtcd(t controlplane.T) {
	awaitAll := func() {
		for _, r := range f.replicas {
			if !r.isolated {
				f.awaitReady(t, r)
			}
		}
	}
	awaitAll()
	f.freeEtcd(t, f.recorder)
	f.etcdFull = false
	awaitAll()
	f.counts[fullEtcds]++
}

func (f *fleet) replace(t controlplane.T, r *replica, s step) {
	if !r.Running() {
		r.mustHaveRefused(t)
	} else if s.action != kill {
		r.Stop(t)
	}
	f.restart(t, r, s.setting)
	if s.action == rollBack {
		r.WaitReady(t)
	}
	f.awaitReady(t, r)
}

func (f *fleet) restart(t controlplane.T, r *replica, s setting) {
	r.Kill()
	r.earlierLogs += r.Logs()
	r.ServerOptions = f.configure(r, s)
	r.Restart(t)
	r.starting = true
}

// awaitReady waits until a replica is ready, or has exited because it cannot read what is stored. If it refuses to
// start, the newest release takes its place.
func (f *fleet) awaitReady(t controlplane.T, r *replica) {
	ready := false
	controlplane.Eventually(t, "the replica on "+r.Addr()+" to be ready or exit", func() error {
		if ready = r.Running(); ready {
			return r.Ready(t)
		}
		return nil
	})
	if !ready {
		r.mustHaveRefused(t)
	}
	if !ready && r.starting {
		f.counts[refusedStarts]++
		f.restart(t, r, setting{release: newestRelease, minCompatibility: r.setting.minCompatibility})
		r.WaitReady(t)
	}
	if f.etcdFull && r.starting {
		f.counts[fullStarts]++
	}
	r.starting = false
}

// mustHaveRefused accepts the only valid reason for a replica to exit by itself.
func (r *replica) mustHaveRefused(t controlplane.T) {
	if code := r.Wait(t); code != 1 || !strings.Contains(r.Logs(), "cannot read workerpools") {
		t.Fatalf("the replica on %s exited with code %d:\n%s", r.Addr(), code, r.Tail())
	}
}

// await polls the recorder, which costs less than polling etcd.
func (f *fleet) await(t controlplane.T, s step, done func(state) bool) {
	f.recorder.catchUp(t)
	controlplane.Eventually(t, s.String(), func() error {
		for _, c := range slices.Backward(f.recorder.recorded()) {
			if c.Key != stateKey {
				continue
			}
			var now state
			if err := json.Unmarshal([]byte(c.Value), &now); err != nil || !done(now) {
				return errors.Join(fmt.Errorf("the state is %+v", now), err)
			}
			return nil
		}
		return errors.New("there is no state")
	})
}
