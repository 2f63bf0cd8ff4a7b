package robustness

import (
	"encoding/json"
	"fmt"
	"strings"
)

// Keys in etcd, after the prefix. They are written out here, like the formats below, so that the judge shares no code
// with the server.
const (
	stateKey   = "/_storageversion/skewsafe.example.com/state/workerpools"
	membersDir = "/_storageversion/skewsafe.example.com/members/"
	objectsDir = "/skewsafe.example.com/workerpools/default/"
)

// history is everything that one seed recorded.
type history struct {
	Operations []operation
	Watches    []watchRun
	Etcd       []change
}

// value has the fields of a WorkerPool that the judge checks. The zero value is no object.
type value struct {
	// Image is unique to the write that set it.
	Image string
	// Drain is spec.drainTimeoutSeconds, the field that release 1.2 added, or 0.
	Drain int32
}

type verb string

const (
	get    verb = "get"
	create verb = "create"
	update verb = "update"
	patch  verb = "patch"
	remove verb = "delete"
)

type outcome string

const (
	succeeded     outcome = "succeeded"
	notFound      outcome = "not found"
	alreadyExists outcome = "already exists"
	// refused says only that nothing was stored.
	refused outcome = "refused"
	// unknown may have taken effect, at any time after the call.
	unknown outcome = "unknown"
)

// operation is one request and its answer.
type operation struct {
	Client int
	Verb   verb
	Name   string
	Write  value
	// KeepsDrain marks a patch that does not mention the field.
	KeepsDrain bool
	// Read is the image on whose resourceVersion an update is conditional.
	Read string

	// Call and Return are nanoseconds since the start of the run.
	Call, Return int64
	Outcome      outcome
	Result       value
	Revision     int64
	Error        string
	// Released is true if the request went directly to the released binary.
	Released bool
}

// endpoint returns the index of the replica that the request went to, or hostEndpoint.
func (op operation) endpoint() int { return op.Client % endpointCount }

// applyTo returns what the write makes of a stored value.
func (op operation) applyTo(stored value) value {
	if op.KeepsDrain {
		return value{op.Write.Image, stored.Drain}
	}
	return op.Write
}

// watchRun is a list and the events after it, over as many connections and replicas as that took.
type watchRun struct {
	From   int64
	Listed map[string]value
	Events []event
}

// event is a change of one object. A deletion has the zero Value.
type event struct {
	Revision int64
	Name     string
	Value    value
}

// change is a put in etcd, or a deletion if Value is empty.
type change struct {
	Revision   int64
	Key, Value string
}

type state struct {
	Encoding                                  string
	Persisted, AllowedFields, PersistedFields []string
}

// storedObject is an event as etcd has it.
type storedObject struct {
	event
	apiVersion string
}

// object returns the change if it is one of an object.
func (c change) object() (_ storedObject, ok bool, _ error) {
	name, ok := strings.CutPrefix(c.Key, objectsDir)
	o := storedObject{event: event{Revision: c.Revision, Name: name}}
	if !ok || c.Value == "" {
		return o, ok, nil
	}
	var raw struct {
		APIVersion string
		Spec       struct {
			Image               string
			Template            struct{ Image string }
			DrainTimeoutSeconds int32
		}
	}
	err := json.Unmarshal([]byte(c.Value), &raw)
	o.apiVersion = raw.APIVersion
	images := map[string]string{v1beta1Name: raw.Spec.Image, v1Name: raw.Spec.Template.Image}
	o.Value = value{images[raw.APIVersion], raw.Spec.DrainTimeoutSeconds}
	if err != nil || o.Value.Image == "" {
		return o, true, fmt.Errorf("%w: revision %d holds %s", errUnreadable, c.Revision, c.Value)
	}
	return o, true, nil
}
