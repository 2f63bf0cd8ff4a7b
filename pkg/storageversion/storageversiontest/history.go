// Package storageversiontest generates and checks the schema history that package storageversion reads.
//
// The history lists each version of each stored kind, and each JSON path, type and enum value in it, with the release
// that added it and the one that removed it. Commit the file, embed it in the server, and review its diff like an API
// change.
package storageversiontest

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kube-openapi/pkg/common"

	"github.com/skewsafe/skewsafe/pkg/storageversion"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/shape"
)

// Options say which kinds a history covers.
type Options struct {
	// File is the path of the history, relative to the test's package.
	File string
	// Groups are the API groups that the server stores. The history covers each of their kinds that has metadata and
	// a list kind.
	Groups []string
	// NotStored names the kinds in those groups that are never stored in etcd. The server refuses to start if clients
	// can write any other kind that is not stored through the library.
	NotStored []string
	// OpenAPI is the server's generated GetOpenAPIDefinitions. It lists the values of enums, so that a new value is
	// gated like a new field. It is required, unless NoEnums is set.
	OpenAPI common.GetOpenAPIDefinitions
	// NoEnums leaves enum values out of the history. A new value is then gated only if API.Fields lists it.
	NoEnums bool
}

// CheckHistory fails the test if the file differs from the Go types in api.Scheme. If the environment variable
// UPDATE_SCHEMA_HISTORY is set, it updates the file instead. In both cases it fails for a change that no rollback
// could survive, such as a new type for a field.
//
// Changes are dated to the binary's release in api.Release, and the lines of earlier releases never change. So raise
// the release before you change the API of one that has shipped.
func CheckHistory(t testing.TB, api storageversion.API, options Options) {
	t.Helper()
	if err := check(api, options, os.Getenv(shape.UpdateVariable) != ""); err != nil {
		t.Fatal(err)
	}
}

func check(api storageversion.API, options Options, update bool) error {
	if api.Scheme == nil || api.Release == nil || options.File == "" || len(options.Groups) == 0 {
		return errors.New("CheckHistory needs an API with a Scheme and a Release, and Options with a File and Groups")
	}
	if (options.OpenAPI == nil) != options.NoEnums {
		return errors.New("set Options.OpenAPI to the server's GetOpenAPIDefinitions, so that new enum values are " +
			"gated. If no definition lists the values of an enum, set Options.NoEnums instead")
	}
	text, err := os.ReadFile(options.File)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	current, err := shape.Parse(string(text))
	if err != nil {
		return fmt.Errorf("%s: %w", options.File, err)
	}
	updated, err := generate(current, api, options)
	if err != nil {
		return fmt.Errorf("%s: %w", options.File, err)
	}
	if update {
		return os.WriteFile(options.File, []byte(shape.Header+updated.String()), 0o644)
	}
	missing, extra := without(updated, current), without(current, updated)
	if len(missing)+len(extra) > 0 {
		return fmt.Errorf("%s is out of date.\nMissing:\n%sNo longer true:\n%s%s",
			options.File, missing, extra, shape.UpdateHint)
	}
	return nil
}

func generate(current shape.History, api storageversion.API, options Options) (shape.History, error) {
	types := shape.TypesOf(api.Scheme, func(kind schema.GroupKind) bool {
		return slices.Contains(options.Groups, kind.Group) && !slices.Contains(options.NotStored, kind.Kind)
	})
	if options.OpenAPI != nil {
		if err := types.ReadEnums(options.OpenAPI); err != nil {
			return nil, err
		}
	}
	updated, err := current.Update(types, record.ReleaseOf(api.Release.BinaryVersion()))
	if err != nil {
		return nil, err
	}
	for _, group := range options.Groups {
		if !slices.Contains(updated.Groups(), group) {
			return nil, fmt.Errorf("the scheme has no kind with metadata and a list kind in the group %q", group)
		}
	}
	return updated, nil
}

// without returns the lines of a that b lacks.
func without(a, b shape.History) shape.History {
	return slices.DeleteFunc(slices.Clone(a), sets.New(b...).Has)
}
