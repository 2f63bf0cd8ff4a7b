package apiserver

import (
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	servercompatibility "k8s.io/apiserver/pkg/util/compatibility"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/component-base/compatibility"
)

// newComponents returns the components that --emulated-version and --min-compatibility-version accept (KEP-4330,
// https://kep.k8s.io/4330). Each server gets its own "skewsafe" component, so that a test can run two releases in one
// process. The "kube" component is shared, because k8s.io/apiserver reads its version and feature gates from globals.
func newComponents() compatibility.ComponentGlobalsRegistry {
	kube, gates := servercompatibility.DefaultComponentGlobalsRegistry.ComponentGlobalsOrRegister(
		compatibility.DefaultKubeComponent,
		servercompatibility.DefaultBuildEffectiveVersion(),
		utilfeature.DefaultMutableFeatureGate,
	)
	release := compatibility.NewEffectiveVersionFromString(binaryRelease, firstRelease, firstRelease)

	components := compatibility.NewComponentGlobalsRegistry()
	utilruntime.Must(components.Register(compatibility.DefaultKubeComponent, kube, gates))
	utilruntime.Must(components.Register(component, release, nil))
	return components
}
