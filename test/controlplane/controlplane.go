// Package controlplane runs real Kubernetes control planes as processes on loopback: etcd, a kube-apiserver of any
// supported minor (the host), and aggregated servers behind it under the shipped RBAC.
//
//	host := controlplane.StartHost(t, "1.28")
//	server := host.StartServer(t, controlplane.ServerOptions{})
//	host.Register(t, server)
//	// host.Config() reaches the API through the aggregator, server.Config() directly.
//
// Everything ends with the T that started it, and no process outlives this one, even after kill -9.
package controlplane

import (
	"context"
	"errors"
	"testing"

	"github.com/skewsafe/skewsafe/internal/tools/harness"
)

var (
	mainScope   *harness.Scope
	sharedHosts harness.OnceMap[*Host]
)

// Main is the TestMain of a package that uses Shared or SharedHost.
func Main(m *testing.M) {
	mainScope = harness.NewScope(context.Background())
	defer mainScope.Close()
	if m.Run() != 0 {
		mainScope.Fail(errors.New("a test failed"))
	}
}

// Shared returns a T for starting something that later tests of the package use too.
func Shared(t T) T {
	t.Helper()
	if mainScope == nil {
		t.Fatalf("sharing between tests needs: func TestMain(m *testing.M) { controlplane.Main(m) }")
	}
	return outliving{t}
}

// SharedHost returns the package's one host of that minor, with default flags. Tests that share it must not restart
// it, and take turns at Register.
func SharedHost(t T, minor string) *Host {
	t.Helper()
	return sharedHosts.Get(minor, func() *Host { return StartHost(Shared(t), minor) })
}

// outliving stops its T on a failure. All that cleanups use belongs to the test binary, since the T may be long over.
type outliving struct{ T }

func (outliving) Cleanup(f func())                { mainScope.Cleanup(f) }
func (outliving) Failed() bool                    { return mainScope.Failed() }
func (outliving) Logf(format string, args ...any) { mainScope.Logf(format, args...) }
