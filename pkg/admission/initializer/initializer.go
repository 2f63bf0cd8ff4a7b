// Package initializer gives admission plugins the dependencies that k8s.io/apiserver's generic initializer lacks.
//
// A plugin is built from its name and its configuration file alone, before any client exists. It asks for a
// dependency by implementing a setter, and the server then calls every initializer on every plugin.
package initializer

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/skewsafe/skewsafe/pkg/storageversion"
)

// Registries are the server's resources, by path. The server adds them before its first request.
//
// A plugin reads from these, and not through the loopback client. That cannot connect once a shutdown has closed the
// listener, while requests are still in flight.
type Registries map[string]rest.Storage

// Get returns an object in its internal version.
func (r Registries) Get(ctx context.Context, resource, namespace, name string) (runtime.Object, error) {
	getter, ok := r[resource].(rest.Getter)
	if !ok {
		return nil, fmt.Errorf("the server has no registry that can get %s", resource)
	}
	return getter.Get(request.WithNamespace(ctx, namespace), name, &metav1.GetOptions{})
}

// WantsRegistries is implemented by plugins that read this server's own objects.
type WantsRegistries interface {
	SetRegistries(Registries)
	admission.InitializationValidator
}

// WantsGates is implemented by plugins that depend on a resource or field that older releases lack.
type WantsGates interface {
	SetGates(*storageversion.Gates)
	admission.InitializationValidator
}

// New returns an initializer.
func New(registries Registries, gates *storageversion.Gates) admission.PluginInitializer {
	return initializer{registries: registries, gates: gates}
}

type initializer struct {
	registries Registries
	gates      *storageversion.Gates
}

func (i initializer) Initialize(plugin admission.Interface) {
	if wants, ok := plugin.(WantsRegistries); ok {
		wants.SetRegistries(i.registries)
	}
	if wants, ok := plugin.(WantsGates); ok {
		wants.SetGates(i.gates)
	}
}
