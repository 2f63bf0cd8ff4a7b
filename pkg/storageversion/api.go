package storageversion

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/component-base/compatibility"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/shape"
)

// API describes all the groups that a server stores. Releases are written as "1.2".
type API struct {
	// History is the text of the schema history, which package storageversiontest generates. Embed the file.
	History string
	// Scheme holds every version of the stored kinds, with their conversions and defaults.
	Scheme *runtime.Scheme
	// Component is the server's name in --emulated-version and --min-compatibility-version.
	Component string
	// Release is the server's own release, never that of Kubernetes. If the server uses component-base's version flags,
	// it must be the value that is registered for Component, because the flags change no other.
	Release compatibility.EffectiveVersion

	// AdoptedIn is the server's first release that used this library. A rollback to an older one is never reported as
	// safe. It defaults to the first release in History.
	AdoptedIn string
	// Fields lists additions that the Go types do not show, such as a new key in a RawExtension, so that they are gated
	// like new fields. It is optional.
	Fields map[schema.GroupKind][]Field
}

// Field is an addition that earlier releases do not know, and that the schema history cannot show.
type Field struct {
	// Path names the addition in the storage record and in errors, such as "spec.config.retries". It must never change.
	Path string
	// Since is the first release that knows it.
	Since string
	// InUse reports whether an object uses it. The object has the type that the registry stores.
	InUse func(runtime.Object) bool
}

// parsedAPI is an API that has been checked against its Go types.
type parsedAPI struct {
	API
	history shape.History
	groups  []string
	// adoptedIn is the first release that had the library.
	adoptedIn record.Release
}

// maxReportedChanges bounds the error for a history that is out of date.
const maxReportedChanges = 10

func (a API) parse() (parsedAPI, error) {
	p := parsedAPI{API: a}
	if a.Scheme == nil || a.Release == nil || a.Component == "" {
		return p, errors.New("a storageversion.API needs a History, a Scheme, a Component and a Release")
	}
	var err error
	if p.history, err = shape.Parse(a.History); err != nil {
		return p, err
	}
	if err := a.checkCurrent(p.history); err != nil {
		return p, err
	}
	p.groups = p.history.Groups()
	if p.adoptedIn, err = record.ParseRelease(cmp.Or(a.AdoptedIn, p.history[0].Release.String())); err != nil {
		return p, fmt.Errorf("AdoptedIn %w", err)
	}
	for kind := range a.Fields {
		if _, err := p.historyOf(kind); err != nil {
			return p, fmt.Errorf("in Fields: %w", err)
		}
	}
	return p, nil
}

// checkCurrent compares the history with the Go types and with the binary's release.
func (a API) checkCurrent(history shape.History) error {
	if len(history) == 0 {
		return fmt.Errorf("the schema history is empty. %s", shape.UpdateHint)
	}
	if history.LacksTypes() {
		return fmt.Errorf("the schema history lacks the types of its fields. %s", shape.UpdateHint)
	}
	binary := record.ReleaseOf(a.Release.BinaryVersion())
	if last := history[len(history)-1].Release; !binary.AtLeast(last) {
		return fmt.Errorf("the schema history reaches release %s, but Release says that this binary is %s: raise it",
			last, binary)
	}
	listed := map[schema.GroupKind]bool{}
	for item := range history.Current() {
		listed[item.Kind.GroupKind()] = true
	}
	types := shape.TypesOf(a.Scheme, func(kind schema.GroupKind) bool { return listed[kind] })
	if changes := history.Diff(types, binary); len(changes) > 0 {
		return fmt.Errorf("the Go types differ from the schema history, which lacks %d lines, such as:\n%s%s",
			len(changes), changes[:min(len(changes), maxReportedChanges)], shape.UpdateHint)
	}
	if err := history.CheckTypes(types); err != nil {
		return fmt.Errorf("%w. If the field is new in this release, the history is out of date. %s", err, shape.UpdateHint)
	}
	return nil
}

// historyOf returns the history of a kind, with its Fields.
func (p parsedAPI) historyOf(kind schema.GroupKind) (shape.Resource, error) {
	resource := p.history.Resource(kind)
	if len(resource.Versions) == 0 {
		return resource, fmt.Errorf("the schema history lacks the kind %s. %s", kind, shape.UpdateHint)
	}
	for _, f := range p.Fields[kind] {
		since, err := record.ParseRelease(f.Since)
		switch {
		case err != nil:
			return resource, fmt.Errorf("%s %s: Since %w", kind.Kind, f.Path, err)
		case f.Path == "" || f.InUse == nil:
			return resource, fmt.Errorf("field %q of %s needs a Path and an InUse", f.Path, kind.Kind)
		case slices.ContainsFunc(resource.Fields, func(other shape.Field) bool { return other.Name == f.Path }):
			return resource, fmt.Errorf("the schema history already gates %s of %s: take it out of Fields, or give it "+
				"another Path", f.Path, kind.Kind)
		}
		resource.Fields = append(resource.Fields, shape.Field{Name: f.Path, Since: since, InUse: f.InUse})
	}
	return resource, nil
}
