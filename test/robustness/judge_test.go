package robustness

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/anishathalye/porcupine"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// One error for each guarantee.
var (
	errNotLinearizable = errors.New("the answers are not linearizable")
	errLostWrite       = errors.New("an acknowledged write was lost")
	errRefusedStored   = errors.New("a refused write was stored")
	errFieldDropped    = errors.New("a field was dropped")
	errMissedEvent     = errors.New("a watch differs from etcd")
	errUnlisted        = errors.New("etcd holds something that the record does not list")
	errUnreadable      = errors.New("something is stored that a live replica cannot read")
)

// judge returns the first violation of each guarantee.
func judge(h history) error {
	var events []event
	for _, c := range h.Etcd {
		o, ok, err := c.object()
		if err != nil {
			return err
		}
		if ok {
			events = append(events, o.event)
		}
	}
	return errors.Join(
		checkLinearizable(h.Operations, events),
		checkAcknowledged(h.Operations, events),
		checkStored(h.Operations, events),
		checkWatches(h.Watches, events),
		replay(h.Etcd, checkListed),
		replay(h.Etcd, checkReadable),
	)
}

// model is one object. A migration moves resourceVersions at any time, so a conflict is always allowed.
var model = porcupine.Model{
	Init: func() any { return value{} },
	Step: func(state, input, _ any) (bool, any) {
		stored, op := state.(value), input.(operation)
		exists := stored != value{}
		switch {
		case op.Outcome == notFound:
			return !exists, stored
		case op.Outcome == alreadyExists:
			return exists, stored
		case op.Verb == get:
			return op.Result == stored, stored
		case op.Verb == remove:
			return exists || op.Outcome == unknown, value{}
		}
		possible := exists != (op.Verb == create) && (op.Verb != update || stored.Image == op.Read)
		next := op.applyTo(stored)
		return possible && (op.Outcome == unknown || op.Result == next), next
	},
}

func checkLinearizable(operations []operation, events []event) error {
	reachedEtcd := map[string]bool{}
	for _, e := range events {
		reachedEtcd[e.Value.Image] = true
	}
	byName := map[string][]porcupine.Operation{}
	for _, op := range operations {
		if op.Outcome == unknown {
			op.Return = math.MaxInt64
		}
		noEffect := op.Outcome == unknown && op.Verb != remove && (op.Verb == get || !reachedEtcd[op.Write.Image])
		if op.Outcome != refused && !noEffect {
			call := porcupine.Operation{ClientId: op.Client, Input: op, Call: op.Call, Return: op.Return}
			byName[op.Name] = append(byName[op.Name], call)
		}
	}
	for name, operations := range byName {
		switch porcupine.CheckOperationsTimeout(model, operations, controlplane.Timeout) {
		case porcupine.Illegal:
			return fmt.Errorf("%w: %s", errNotLinearizable, name)
		case porcupine.Unknown:
			return fmt.Errorf("porcupine reached no verdict on %s", name)
		}
	}
	return nil
}

func checkAcknowledged(operations []operation, events []event) error {
	committed := map[event]bool{}
	for _, e := range events {
		committed[e] = true
	}
	for _, op := range operations {
		if op.Outcome != succeeded || op.Write.Image == "" {
			continue
		}
		if op.Result.Image != op.Write.Image || !committed[event{op.Revision, op.Name, op.Result}] {
			return fmt.Errorf("%w: etcd never held %+v", errLostWrite, op)
		}
	}
	return nil
}

// checkStored checks that each put is a client's write, applied once, or a rewrite that changes nothing.
func checkStored(operations []operation, events []event) error {
	pending := map[string]operation{}
	for _, op := range operations {
		pending[op.Write.Image] = op
	}
	stored := map[string]value{}
	for _, e := range events {
		want := stored[e.Name]
		stored[e.Name] = e.Value
		if e.Value == (value{}) {
			continue
		}
		if e.Value.Image != want.Image {
			op, ok := pending[e.Value.Image]
			if !ok {
				return fmt.Errorf("%w: %+v was overwritten by the stale %+v", errLostWrite, want, e)
			}
			if op.Outcome != succeeded && op.Outcome != unknown {
				return fmt.Errorf("%w: %+v", errRefusedStored, op)
			}
			delete(pending, e.Value.Image)
			want = op.applyTo(want)
		}
		if e.Value.Drain != want.Drain {
			return fmt.Errorf("%w: etcd has %+v, want %+v", errFieldDropped, e, want)
		}
	}
	return nil
}

// checkWatches checks that each list equals etcd at its revision, and that each watch has every later change.
func checkWatches(runs []watchRun, events []event) error {
	for _, run := range runs {
		stored, later := map[string]value{}, events
		for ; len(later) > 0 && later[0].Revision <= run.From; later = later[1:] {
			stored[later[0].Name] = later[0].Value
		}
		maps.DeleteFunc(stored, func(_ string, v value) bool { return v == value{} })
		if !maps.Equal(stored, run.Listed) {
			return fmt.Errorf("%w: the list at revision %d is %v, want %v", errMissedEvent, run.From, run.Listed, stored)
		}
		for i, got := range run.Events {
			if i >= len(later) || got != later[i] {
				return fmt.Errorf("%w: got %+v, want %+v", errMissedEvent, got, later[min(i, len(later)):min(i+1, len(later))])
			}
		}
	}
	return nil
}

// snapshot is etcd at one revision.
type snapshot struct {
	revision int64
	state    state
	// releases are those of the replicas that hold a member key.
	releases map[string]string
	objects  map[string]storedObject
}

// replay checks etcd as it was after each revision.
func replay(changes []change, check func(snapshot) error) error {
	s := snapshot{releases: map[string]string{}, objects: map[string]storedObject{}}
	for i, c := range changes {
		o, isObject, err := c.object()
		switch {
		case c.Key == stateKey:
			s.state = state{}
			err = json.Unmarshal([]byte(c.Value), &s.state)
		case isObject && c.Value != "":
			s.objects[c.Key] = o
		case strings.HasPrefix(c.Key, membersDir) && c.Value != "":
			var member struct{ Release string }
			err = json.Unmarshal([]byte(c.Value), &member)
			s.releases[c.Key] = member.Release
		case c.Value == "":
			delete(s.objects, c.Key)
			delete(s.releases, c.Key)
		}
		if s.revision = c.Revision; err == nil && (i+1 == len(changes) || changes[i+1].Revision != c.Revision) {
			err = check(s)
		}
		if err != nil {
			return fmt.Errorf("at revision %d: %w", c.Revision, err)
		}
	}
	return nil
}

func checkListed(s snapshot) error {
	for _, o := range s.objects {
		wrongEncoding := o.Revision == s.revision && o.apiVersion != s.state.Encoding
		unlistedField := o.Value.Drain != 0 && !slices.Contains(s.state.PersistedFields, "spec.drainTimeoutSeconds")
		if wrongEncoding || unlistedField || !slices.Contains(s.state.Persisted, o.apiVersion) {
			return fmt.Errorf("%w: %+v under %+v", errUnlisted, o, s.state)
		}
	}
	return nil
}

func checkReadable(s snapshot) error {
	for member, release := range s.releases {
		for _, o := range s.objects {
			if release == "1.0" && o.apiVersion != v1beta1Name || release < "1.2" && o.Value.Drain != 0 {
				return fmt.Errorf("%w: %+v while %s is of release %s", errUnreadable, o, member, release)
			}
		}
	}
	return nil
}
