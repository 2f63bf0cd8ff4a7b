package main

import (
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/server"

	"github.com/skewsafe/skewsafe/test/minimal"
)

var (
	coreV1beta1 = schema.GroupVersion{Group: "core.garden.example.com", Version: "v1beta1"}
	opsV1       = schema.GroupVersion{Group: "ops.garden.example.com", Version: "v1"}

	scheme = newScheme()
	codecs = serializer.NewCodecFactory(scheme)
)

type object[Spec any] struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec `json:"spec"`
}

func (o *object[Spec]) DeepCopyObject() runtime.Object { return minimal.DeepCopy(o) }

func (object[Spec]) OpenAPIModelName() string { return "garden." + reflect.TypeFor[Spec]().Name() }

type list[Spec any] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []object[Spec] `json:"items"`
}

func (l *list[Spec]) DeepCopyObject() runtime.Object { return minimal.DeepCopy(l) }

func newScheme() *runtime.Scheme {
	s := runtime.NewScheme()
	metav1.AddToGroupVersion(s, schema.GroupVersion{Version: "v1"})
	addTypes(s)
	return s
}

// addKind registers a kind in a version. The first version of a kind is also its type in memory.
func addKind[Spec any](s *runtime.Scheme, version schema.GroupVersion, kind string) {
	metav1.AddToGroupVersion(s, version)
	versions := []schema.GroupVersion{version}
	if internal := (schema.GroupVersion{Group: version.Group, Version: runtime.APIVersionInternal}); !s.Recognizes(internal.WithKind(kind)) {
		versions = append(versions, internal)
	}
	for _, v := range versions {
		s.AddKnownTypeWithName(v.WithKind(kind), &object[Spec]{})
		s.AddKnownTypeWithName(v.WithKind(kind+"List"), &list[Spec]{})
	}
}

func newServer(config *server.RecommendedConfig) (*server.GenericAPIServer, error) {
	s, err := config.Complete().New("garden", server.NewEmptyDelegate())
	if err != nil {
		return nil, err
	}
	for group, kinds := range servedKinds {
		info := server.NewDefaultAPIGroupInfo(group, scheme, metav1.ParameterCodec, codecs)
		if err := minimal.Install(s, config.RESTOptionsGetter, info, kinds); err != nil {
			return nil, err
		}
	}
	return s, nil
}
