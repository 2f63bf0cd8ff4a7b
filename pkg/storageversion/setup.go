package storageversion

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/registry/generic"
	serveroptions "k8s.io/apiserver/pkg/server/options"
	servercompatibility "k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/component-base/compatibility"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/fence"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/shape"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/upstream"
)

// This file detects the configurations in which the library's guarantees do not hold.

func checkOverrides(etcd *serveroptions.EtcdOptions) error {
	if len(etcd.EtcdServersOverrides) > 0 {
		return errors.New("--etcd-servers-overrides is not supported, because one transaction checks the storage " +
			"record and writes the object: keep all resources in one etcd")
	}
	return nil
}

func checkRelease(component string, release compatibility.EffectiveVersion) error {
	if isKubernetesVersion(component, release) {
		return fmt.Errorf("API.Release is the version of Kubernetes, %s, so every change counts as finalized "+
			"and --min-compatibility-version=%s=... has no effect: register the server's own release with "+
			"ComponentGlobalsOrRegister, and pass what that returns", record.ReleaseOf(release.BinaryVersion()), component)
	}
	return nil
}

// isKubernetesVersion distinguishes k8s.io/apiserver's default version from a server's own release with the same
// number.
func isKubernetesVersion(component string, release compatibility.EffectiveVersion) bool {
	if component == compatibility.DefaultKubeComponent {
		return false // The version flags do apply to this component.
	}
	rangeOf := func(v compatibility.EffectiveVersion) string {
		allowed, _, _ := strings.Cut(v.AllowedEmulationVersionRange(), "(default")
		return allowed
	}
	return rangeOf(release) == rangeOf(servercompatibility.DefaultBuildEffectiveVersion()) &&
		release != servercompatibility.DefaultComponentGlobalsRegistry.EffectiveVersionFor(component)
}

// locations checks where in etcd the server's resources are.
type locations struct {
	servers  []string
	prefixes []keyPrefix
}

type keyPrefix struct {
	prefix   string
	resource schema.GroupResource
	managed  bool
}

func (l *locations) checkResource(id schema.GroupResource, options generic.RESTOptions, format fence.Format) error {
	if servers := options.StorageConfig.Transport.ServerList; !sets.New(servers...).Equal(sets.New(l.servers...)) {
		return fmt.Errorf("the storage factory puts %s in the etcd at %q, but one transaction must check the storage "+
			"record and write the object: remove SetEtcdLocation, and keep all resources in one etcd", id, servers)
	}
	if format.Kind.Group != id.Group {
		return fmt.Errorf("%s is stored as a kind of the group %q, as cohabitating resources are: "+
			"store it in its own group", id, format.Kind.Group)
	}
	return nil
}

// checkPrefix finds two resources that share their keys, of which at least one is managed.
func (l *locations) checkPrefix(id schema.GroupResource, options generic.RESTOptions, managed bool) error {
	if options.StorageConfig == nil {
		return nil
	}
	prefix := upstream.KeyPrefix(options.StorageConfig, options.ResourcePrefix)
	own := keyPrefix{prefix: prefix, resource: id, managed: managed}
	for _, other := range l.prefixes {
		if other.resource != id && other.prefix == own.prefix && (managed || other.managed) {
			return fmt.Errorf("%s and %s share the keys under %s, as cohabitating resources do, so one "+
				"record cannot describe them: give each its own prefix", other.resource, id, own.prefix)
		}
	}
	if !slices.Contains(l.prefixes, own) {
		l.prefixes = append(l.prefixes, own)
	}
	return nil
}

// checkNoBypass fails if clients can write a kind of the history for which no registry has built storage here.
func (f *storageFactory) checkNoBypass(routes *routes) error {
	current := f.history.Current()
	for _, group := range f.groups {
		for _, version := range f.history.Versions(group) {
			for _, served := range routes.discover(version).resources {
				kind := version.WithKind(served.Kind)
				_, inHistory := current[shape.Item{Kind: kind}]
				writable := slices.Contains(served.Verbs, "create") || slices.Contains(served.Verbs, "update")
				managed := slices.ContainsFunc(f.resources, func(r *resource) bool {
					return r.kind == kind.GroupKind() && r.migration != nil
				})
				if inHistory && writable && !managed && !strings.Contains(served.Name, "/") {
					return fmt.Errorf("%w. If %s is never stored in etcd, list it in NotStored of storageversiontest.Options",
						bypassError(version.WithResource(served.Name).GroupResource()), served.Kind)
				}
			}
		}
	}
	if !slices.ContainsFunc(f.resources, func(r *resource) bool { return r.migration != nil }) {
		return fmt.Errorf("no registry stores a resource of %q: %s", f.groups, bypassFix)
	}
	return nil
}

const bypassFix = "build it from the config's RESTOptionsGetter after NewFromHistory, and keep the Decorator and " +
	"the Codec that the getter returns"

func bypassError(id schema.GroupResource) error {
	return fmt.Errorf("the registry of %s bypasses storageversion: %s", id, bypassFix)
}
