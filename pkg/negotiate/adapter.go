package negotiate

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	genericapiserver "k8s.io/apiserver/pkg/server"
	genericoptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/client-go/rest"
)

// WrapAdapter is WrapAdapterWithContext for a caller that has no context. If it fails, RunAdapter returns the error.
func (n *Negotiator) WrapAdapter(adapter interface{ ClientConfig() (*rest.Config, error) }) {
	n.err = n.WrapAdapterWithContext(context.Background(), adapter)
}

// WrapAdapterWithContext is the equivalent of ConnectWithContext for the AdapterBase of
// sigs.k8s.io/custom-metrics-apiserver. Call it after flags are parsed, and before the adapter's Informers, Config or
// Server methods.
func (n *Negotiator) WrapAdapterWithContext(
	ctx context.Context, adapter interface{ ClientConfig() (*rest.Config, error) },
) error {
	config, err := adapter.ClientConfig()
	if err != nil {
		return err
	}
	authentication := field[genericoptions.DelegatingAuthenticationOptions](reflect.ValueOf(adapter), "Authentication")
	return n.wrap(ctx, config, n.needsHostAtStart(authentication))
}

// RunAdapter replaces adapter.Run(ctx) for an adapter that was passed to n.WrapAdapter.
func RunAdapter[Server any](ctx context.Context, n *Negotiator, adapter interface {
	Server() (*Server, error)
	Run(context.Context) error
}) error {
	defer n.Stop()
	if n.err != nil {
		return n.err
	}
	if n.prober == nil {
		return errors.New("wrong order of calls: call WrapAdapter before RunAdapter")
	}
	server, err := adapter.Server()
	if err != nil {
		return err
	}
	generic := field[genericapiserver.GenericAPIServer](reflect.ValueOf(server), "GenericAPIServer")
	if generic == nil {
		return fmt.Errorf("%T has no GenericAPIServer field: call Install and the adapter's Run instead", server)
	}
	if err := n.Install(generic); err != nil {
		return err
	}
	return adapter.Run(ctx)
}

// field returns the named struct field of type *T, or nil. It uses reflection so that this package does not depend on
// custom-metrics-apiserver.
func field[T any](value reflect.Value, name string) *T {
	value = reflect.Indirect(value)
	if value.Kind() != reflect.Struct {
		return nil
	}
	definition, ok := value.Type().FieldByName(name)
	if !ok {
		return nil
	}
	found, err := value.FieldByIndexErr(definition.Index)
	if err != nil {
		return nil
	}
	pointer, _ := reflect.TypeAssert[*T](found)
	return pointer
}
