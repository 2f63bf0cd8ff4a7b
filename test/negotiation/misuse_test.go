//go:build matrix

package negotiation

import (
	"syscall"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/manual"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

// Pieces of examples/options-one-by-one.
const (
	orReturn     = "; err != nil {\n\t\treturn err\n\t}\n"
	connectCall  = "\tif err := host.ConnectWithContext(ctx, config, o.Authentication)" + orReturn
	installCall  = "\tif err := host.Install(s)" + orReturn
	featuresArgs = "client, config.SharedInformerFactory)"
	clientImport = "\t\"k8s.io/client-go/kubernetes\"\n"
	moreImports  = "\t\"k8s.io/client-go/informers\"\n" + clientImport
)

// newFactory builds an informer factory from the configuration as it is at that point, and starts it with the server.
const newFactory = `
	factory := informers.NewSharedInformerFactory(kubernetes.NewForConfigOrDie(config.ClientConfig), 0)
	config.AddPostStartHookOrDie("own", func(ctx server.PostStartHookContext) error {
		factory.Start(ctx.Done())
		return nil
	})
`

// startVariant starts examples/options-one-by-one with some of its text replaced.
func startVariant(t *testing.T, h *controlplane.Host, replacements map[string]string) *controlplane.Server {
	t.Helper()
	source := controlplane.ReadFile(t, oneByOneDir, "main.go")
	for old, replacement := range replacements {
		source = manual.ReplaceOnce(t, source, old, replacement)
	}
	program := buildWith(t, oneByOneDir, ".", map[string]string{"main.go": source})
	flags := []string{ownStore(), "--negotiate-flowcontrol=required"}
	return h.StartServer(t, controlplane.ServerOptions{Program: program, Flags: flags, NoWait: true})
}

func TestInformersThatBypassTheNegotiatorFailTheStart(t *testing.T) {
	t.Parallel()
	for name, replacements := range map[string]map[string]string{
		"Wrap after CoreAPI.ApplyTo": {connectCall: "\t_ = host.Wrap(config.ClientConfig)\n"},
		"the replaced factory, and the error ignored": {
			connectCall:  "\tfactory := config.SharedInformerFactory\n" + connectCall,
			featuresArgs: "client, factory)",
			installCall:  "\thost.Install(s)\n",
		},
		"a factory of its own": {
			clientImport: moreImports,
			connectCall:  newFactory + connectCall,
			featuresArgs: "client, factory)",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startVariant(t, controlplane.SharedHost(t, "1.28"), replacements)
			if s.Wait(t) == 0 {
				t.Error("the server exited with 0")
			}
			wantText(t, s.Logs(), "pass config.SharedInformerFactory to Features.ApplyTo")
		})
	}
}

func TestAuthenticationFirstAndAFactoryOfItsOwn(t *testing.T) {
	t.Parallel()
	h := controlplane.SharedHost(t, "1.28")
	const connect = "\tif err := host.ConnectWithContext(ctx, config, nil)" + orReturn
	const newClient = "\tclient, err := kubernetes.NewForConfig("
	s := startVariant(t, h, map[string]string{
		clientImport: moreImports,
		connectCall:  "",
		newClient:    connect + newFactory + newClient,
		featuresArgs: "client, factory)",
	})
	s.WaitReady(t)
	behavior.Classification(t, h).Await(t, "a FlowSchema to classify", s.Config())
	behavior.AwaitVersions(t, s, behavior.Versions{FlowControl: "v1beta3"})
}

func TestStopOnSIGTERMDoesNotFreezePolicies(t *testing.T) {
	t.Parallel()
	h := policyHost(t)
	s := startVariant(t, h, map[string]string{
		installCall: "\tcontext.AfterFunc(ctx, host.Stop)\n\ts.ShutdownDelayDuration = 600e9\n" + installCall,
	})
	s.WaitReady(t)
	s.Signal(syscall.SIGTERM)
	awaitPage(t, s, "/readyz", "[-]shutdown failed")
	pools.Denial(t, h).Await(t, "a policy from during the shutdown delay to deny", s.Config())
	must(t, pools.Write(t, s.Config()))
}
