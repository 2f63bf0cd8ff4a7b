package negotiation

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

const (
	oneByOneDir = "examples/options-one-by-one"
	// refusal begins the answer to a write while policies cannot be enforced.
	refusal = "503: "
)

// awaitDenied waits until the host no longer lets the role do something.
func (r role) awaitDenied(verb, group, resource string) {
	controlplane.Eventually(r.t, "the host to see the new role", func() error {
		review, err := r.h.Client.AuthorizationV1().SubjectAccessReviews().Create(r.t.Context(), &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{
				User:               "system:serviceaccount:skewsafe:" + r.name,
				ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: verb, Group: group, Resource: resource},
			},
		}, metav1.CreateOptions{})
		if err == nil && review.Status.Allowed {
			return errors.New("it is still allowed")
		}
		return err
	})
}

// awaitDenialAfterRefusals repeats a check of a denial, and fails at once if it gets anything but a 503 first.
func awaitDenialAfterRefusals(t *testing.T, denies behavior.Check, config *rest.Config) {
	t.Helper()
	controlplane.Eventually(t, "the policy to deny", func() error {
		err := denies(config)
		if err != nil && !strings.Contains(err.Error(), refusal) {
			t.Fatalf("want 503 until the policy denies: %v", err)
		}
		return err
	})
}

// awaitCurrentBindings waits until the server watches bindings again. Until then it uses the cached ones, as stock does.
func awaitCurrentBindings(t *testing.T, config *rest.Config) {
	t.Helper()
	controlplane.Eventually(t, "the bindings to be up to date", func() error {
		status, err := behavior.Status(t, config, "validatingadmissionpolicybindings")
		if err == nil && !status.StaleSince.IsZero() {
			return fmt.Errorf("/skewz shows %+v", status)
		}
		return err
	})
}

// Every wiring gives the same guarantees, on a host where a stock server never becomes ready.
func TestWirings(t *testing.T) {
	t.Parallel()
	h := controlplane.StartHost(t, "1.28", behavior.OptIn("1.28")...)
	secondPort := controlplane.FreePort(t)
	wirings := map[string]controlplane.ServerOptions{
		"RecommendedOptions": {Flags: []string{ownStore()}},
		"one by one":         {Program: "./" + oneByOneDir, Flags: []string{ownStore()}},
		"two servers":        {Program: "./examples/two-servers", Flags: []string{ownStore(), fmt.Sprint("--second-secure-port=", secondPort)}},
	}
	if controlplane.Matrix {
		wirings["adapter"] = controlplane.ServerOptions{Program: controlplane.MetricsAdapter, Adapter: true}
	}
	for name, options := range wirings {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRole(t, h)
			network := controlplane.StartProxy(t, h.Addr())
			options.ServiceAccount = r.options().ServiceAccount
			options.HostURL = "https://" + network.Addr()
			options.NoWait = true

			// It waits for a host that is unreachable, and a signal ends that wait.
			network.Cut()
			s := h.StartServer(t, options)
			s.AwaitLog(t, "Waiting for kube-apiserver")
			s.Stop(t)
			wantText(t, s.Logs(), "stopped while waiting for kube-apiserver")
			s.Restart(t)
			s.AwaitLog(t, "Waiting for kube-apiserver")
			network.Restore()
			s.WaitReady(t)

			servers := []*rest.Config{s.Config()}
			if name == "two servers" {
				second := s.Config()
				second.Host = fmt.Sprint("https://127.0.0.1:", secondPort)
				awaitText(t, second, "/readyz?verbose", "readyz check passed")
				servers = append(servers, second)
			}
			for _, server := range servers {
				checkFlowControl(t, h, network, server)
				if !options.Adapter {
					checkAdmission(t, r, network, server)
				}
			}
		})
	}
}

func checkFlowControl(t *testing.T, h *controlplane.Host, network *controlplane.Proxy, server *rest.Config) {
	behavior.Classification(t, h).Await(t, "a FlowSchema to classify", server)
	network.Cut()
	awaitText(t, server, "/skewz", "staleSince")
	awaitText(t, server, "/readyz?verbose", "readyz check passed")
	classifies := behavior.Classification(t, h)
	network.Restore()
	classifies.Await(t, "a FlowSchema from during the outage to classify", server)
}

func checkAdmission(t *testing.T, r role, network *controlplane.Proxy, server *rest.Config) {
	denies := pools.Denial(t, r.h)
	denies.Await(t, "a policy to deny", server)
	network.Cut()
	awaitText(t, server, "/skewz", "staleSince")
	must(t, denies(server))
	must(t, pools.Write(t, server))

	r.set("list " + validatingPolicies)
	r.awaitDenied("list", "admissionregistration.k8s.io", validatingPolicies)
	network.Restore()
	awaitText(t, server, "/skewz", `"blocksWrites": true`)
	controlplane.Eventually(t, "writes to be refused", func() error {
		return pools.Refused(t, server, "plain", "resources: ["+validatingPolicies+"]")
	})
	awaitCurrentBindings(t, server)
	denies = pools.Denial(t, r.h)
	r.set("")
	awaitDenialAfterRefusals(t, denies, server)
	must(t, pools.Write(t, server))
}
