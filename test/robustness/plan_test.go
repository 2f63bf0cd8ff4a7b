package robustness

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	replicaCount = 3
	v1beta1Name  = "skewsafe.example.com/v1beta1"
	v1Name       = "skewsafe.example.com/v1"
	// newestRelease is the release of this source, and of the released binary.
	newestRelease = "1.3"
)

// setting is how a replica runs.
type setting struct {
	// release is its --emulated-version, and minCompatibility its --min-compatibility-version.
	release, minCompatibility string
	// released asks for the released binary.
	released bool
}

func (s setting) String() string {
	return fmt.Sprintf("%s (minimum %s, released binary: %t)", s.release, s.minCompatibility, s.released)
}

// releases is a release and its minimum compatibility version.
type releases [2]string

var (
	preferV1beta1 = []releases{{"1.0", "1.0"}, {"1.1", "1.0"}, {"1.2", "1.0"}, {"1.3", "1.0"}}
	preferV1      = []releases{{"1.1", "1.1"}, {"1.2", "1.1"}, {"1.2", "1.2"}, {"1.3", "1.1"}}
	allowField    = []releases{{"1.2", "1.2"}, {"1.3", "1.2"}, {"1.3", "1.3"}}
)

// newSetting asks for the released binary half of the time.
func newSetting(random *rand.Rand, r releases) setting {
	return setting{release: r[0], minCompatibility: r[1], released: random.IntN(2) == 0}
}

type action string

const (
	// roll and kill stop a replica, with SIGTERM or SIGKILL, and start it with the step's setting. If that release
	// refuses to start, they start the newest instead. With rollBack, it must not refuse.
	roll     action = "roll"
	kill     action = "kill -9"
	rollBack action = "roll back"
	// pause and cut isolate a replica, with requests in flight, until reconnect.
	pause     action = "pause"
	cut       action = "cut from etcd"
	reconnect action = "reconnect"

	killLeader     action = "kill etcd's leader"
	restartEtcd    action = "restart etcd's dead member"
	compact        action = "compact etcd"
	fillEtcd       action = "fill etcd"
	freeEtcd       action = "free space in etcd"
	restartHost    action = "restart the host"
	awaitSwitch    action = "await the storage version"
	awaitMigration action = "await the migration"
)

type step struct {
	action   action
	replica  int
	setting  setting
	encoding string
	// dwell is how long the workload runs before the next step.
	dwell time.Duration
}

func (s step) String() string {
	switch s.action {
	case roll, kill, rollBack:
		return fmt.Sprintf("%s: replica %d to %v", s.action, s.replica, s.setting)
	case pause, cut, reconnect:
		return fmt.Sprintf("%s: replica %d", s.action, s.replica)
	default:
		return fmt.Sprint(s.action, " ", s.encoding)
	}
}

// plan is an upgrade from v1beta1 to v1 and the rollback, with faults in between.
type plan struct {
	initial []setting
	steps   []step
}

func newPlan(seed uint64) plan {
	random := rand.New(rand.NewPCG(seed, 0))
	var p plan
	for _, i := range random.Perm(len(preferV1beta1))[:replicaCount] {
		p.initial = append(p.initial, newSetting(random, preferV1beta1[i]))
	}
	isolations := []action{pause, cut}
	if random.IntN(2) == 0 {
		slices.Reverse(isolations)
	}
	p.steps = slices.Concat(
		rollout(random, pick(random, preferV1, allowField), v1Name, isolations[0]),
		rollout(random, preferV1beta1, v1beta1Name, isolations[1]),
		[]step{{action: rollBack, replica: random.IntN(replicaCount), setting: newSetting(random, preferV1beta1[0])}},
	)

	if seed%2 == 1 {
		p.addFullEtcd(random)
	}
	at := random.IntN(len(p.steps) - 1)
	p.steps = slices.Insert(p.steps, at+1+random.IntN(len(p.steps)-at), step{action: restartEtcd})
	p.steps = slices.Insert(p.steps, at, step{action: killLeader})
	for range 3 {
		p.steps = slices.Insert(p.steps, random.IntN(len(p.steps)), step{action: compact})
	}
	if seed%4 == 1 { // This fault costs the most CPU.
		p.steps = slices.Insert(p.steps, random.IntN(len(p.steps)), step{action: restartHost})
	}
	for i := range p.steps {
		p.steps[i].dwell += time.Duration(random.IntN(400)) * time.Millisecond
	}
	return p
}

// addFullEtcd fills etcd at a random point, and frees it before the next step that needs a write to finish.
func (p *plan) addFullEtcd(random *rand.Rand) {
	from := random.IntN(len(p.steps))
	to := from + slices.IndexFunc(p.steps[from:], func(s step) bool {
		return s.action == awaitSwitch || s.action == awaitMigration || s.action == rollBack
	})
	p.steps = slices.Insert(p.steps, to, step{action: freeEtcd})
	p.steps = slices.Insert(p.steps, from, step{action: fillEtcd, dwell: 500 * time.Millisecond})
}

// rollout moves the fleet to settings that prefer a storage version. One replica is isolated until its lease has
// expired and the others have switched without it. It returns during the migration or after, with an outdated record.
func rollout(random *rand.Rand, choices []releases, encoding string, isolate action) []step {
	next := func() setting { return newSetting(random, pick(random, choices...)) }
	order := random.Perm(replicaCount)
	stale := order[2]
	steps := []step{
		{action: kill, replica: order[0], setting: next()},
		{action: pick(random, roll, kill), replica: order[1], setting: next()},
	}
	steps = slices.Insert(steps, random.IntN(3), step{action: isolate, replica: stale})
	steps = append(steps, step{action: awaitSwitch, encoding: encoding, dwell: 500 * time.Millisecond})
	switch random.IntN(3) {
	case 0:
		steps = append(steps, step{action: awaitMigration, encoding: encoding})
	case 1: // The oldest member migrates, so another has to take over the migration.
		steps = append(steps, step{action: roll, replica: order[0], setting: next()})
	}
	return append(steps,
		step{action: reconnect, replica: stale, dwell: 500 * time.Millisecond},
		step{action: roll, replica: stale, setting: next()},
		step{action: awaitMigration, encoding: encoding, dwell: 500 * time.Millisecond},
	)
}

func pick[V any](random *rand.Rand, choices ...V) V { return choices[random.IntN(len(choices))] }
