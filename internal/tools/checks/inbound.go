package checks

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/skewsafe/skewsafe/internal/tools/apiclient"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// A cause is recognized by its text, which is all that the host and the server pass on.
type cause struct {
	reason result.Reason
	text   *regexp.Regexp
	fix    string
}

func findCause(causes []cause, text string) (cause, bool) {
	for _, c := range causes {
		if c.text.MatchString(text) {
			return c, true
		}
	}
	return cause{}, false
}

var refused = regexp.MustCompile(
	`connection refused|connection reset|broken pipe|\bEOF\b|HTTP response to HTTPS|not look like a TLS handshake`)

// WasRefused reports whether the host connected to a port on which nothing serves TLS.
func WasRefused(a apiclient.Response) bool { return !a.OK() && refused.MatchString(a.Message()) }

// pathCauses explain an error that arose on the host's path to the server. The first match wins.
var pathCauses = []cause{
	{NoService, regexp.MustCompile(`ServiceNotFound|ServicePortError`),
		"Create the Service with the APIService's port. If the server was uninstalled, delete the APIService: " +
			"until then no namespace can be deleted."},
	{NoEndpoints, regexp.MustCompile(`EndpointsNotFound|MissingEndpoints|no endpoints available`),
		"No ready pod is behind the Service. Compare its selector and targetPort with the pods, and read their logs."},
	{NoRoute, regexp.MustCompile(`unsupported service type`),
		"With --enable-aggregator-routing, kube-apiserver connects to a Service's endpoints, and an ExternalName " +
			"Service has none. Use a ClusterIP Service, with an EndpointSlice if the server is outside the cluster."},
	{NoRoute, regexp.MustCompile(`Address is not allowed`),
		"The control plane may not connect to the pod's address, as on EKS with an overlay network. Run the " +
			"server with hostNetwork: true and dnsPolicy: ClusterFirstWithHostNet, on a port that is free on the nodes."},
	// When a proxy refuses a CONNECT, Go's error is the bare text of the status.
	{NoRoute, regexp.MustCompile(`proxyconnect |(": |reach service: )(Forbidden|Proxy Authentication Required|` +
		`Not Found|Internal Server Error|Bad Gateway|Service Unavailable|Gateway Time-?out)\)?$`),
		"kube-apiserver sends the request through an HTTP proxy, which does not reach the server. Add the Service " +
			"and pod CIDRs, and .svc, to NO_PROXY in kube-apiserver's environment."},
	{NoRoute, regexp.MustCompile(`dial tcp: lookup `),
		"kube-apiserver cannot resolve the Service's externalName. It uses its node's DNS, and not the cluster's."},
	{Certificate, regexp.MustCompile(`x509:|tls: (failed to verify|bad certificate)|unable to load root certificates`),
		"The APIService's caBundle must hold the CA of every replica's certificate, which must be current and name " +
			"SERVICE.NAMESPACE.svc."},
	{NoTunnel, regexp.MustCompile(`No agent available|dialing proxy .* failed`),
		"The control plane's tunnel to the nodes is down, and the server is not at fault. Check the Konnectivity " +
			"server and its agents."},
	{Timeout, regexp.MustCompile(
		`i/o timeout|handshake timeout|Client\.Timeout|timed out|deadline exceeded|no route to host`),
		"The control plane gets no response from the pod's port. Open it in the firewall and in any NetworkPolicy, " +
			"or move the server to a port that is open."},
	{ConnectionRefused, refused,
		"Nothing serves TLS on that port. Compare the Service's targetPort with --secure-port, and see whether the " +
			"server is crashing."},
	{Certificate, regexp.MustCompile(`tls: `),
		"The TLS handshake fails. Check the server's certificate, its TLS versions and its cipher suites."},
}

// explainPath judges an error that the host had while it tried to reach the server.
func explainPath(message string) result.Result {
	if known, ok := findCause(pathCauses, message); ok {
		return result.Fail(known.reason, message, known.fix)
	}
	return result.Fail(NoRoute, message,
		"kube-apiserver got no response, so the server's log may not show the request. Check the network between "+
			"the control plane and the Service.")
}

// hostPathError matches what the host's proxy answers by itself when it cannot reach the server.
var hostPathError = regexp.MustCompile(
	`^(error trying to reach service|error dialing backend|unable to load root certificates):`)

// failedOnHostPath reports whether the request failed between the host and the server. The host writes such an error as
// plain text. The same words in a Status are the server's, about a request of its own.
func failedOnHostPath(a apiclient.Response) bool {
	return a.Err == nil && a.Code >= http.StatusInternalServerError && hostPathError.Match(a.Body)
}

// wasNotForwarded reports whether the host did not try the server, most often because the APIService is unavailable.
func wasNotForwarded(a apiclient.Response) bool {
	return a.Code == http.StatusServiceUnavailable && strings.TrimSpace(string(a.Body)) == "service unavailable"
}

// explainStatus judges the code with which the server answered a request for its resource list.
func explainStatus(code int, message string) result.Result {
	switch code {
	case http.StatusUnauthorized:
		return result.Fail(Unauthorized, message,
			"The server does not accept kube-apiserver's proxy certificate. Check kube-apiserver's --requestheader-* and "+
				"--proxy-client-* flags, and that the server may read the ConfigMap extension-apiserver-authentication.")
	case http.StatusForbidden:
		return result.Fail(Forbidden, message,
			"The port is reachable, and the server answered 403. If it sees the caller as system:anonymous, it does not "+
				"trust kube-apiserver's proxy certificate; otherwise it refuses that user.")
	case http.StatusNotFound:
		return result.Fail(NotServed, message,
			"The server does not serve this version. Delete the APIService, or run a release that does.")
	case 0, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return unplaced(message)
	}
	return result.Fail(RequestFailed, message, "The server answered with this error. Read its log.")
}

// unplaced is for an error that the host, the server or something between them may have caused.
func unplaced(message string) result.Result {
	return result.Fail(RequestFailed, message,
		"The error does not show whether the request reached the server. Read the APIService's Available condition "+
			"and kube-apiserver's log first, and check any proxy or service mesh between the two.")
}

var (
	// probeStatus matches the Available condition when the server answered the host's probe.
	probeStatus = regexp.MustCompile(`bad status from \S+ (\d+)`)
	// probeUnanswered matches it when the probe got no response.
	probeUnanswered = regexp.MustCompile(`(failing or missing|no) response from `)
)

// explainInbound judges a failed request by its answer and by the Available condition, which may be nil.
func explainInbound(response apiclient.Response, available *apiregistrationv1.APIServiceCondition) result.Result {
	message := response.String()
	switch {
	case available != nil && available.Status != apiregistrationv1.ConditionTrue:
		// The host does not try an APIService that is unavailable, and only the condition says why.
		return explainCondition(message + fmt.Sprintf(" (%s: %.600s)", available.Reason, available.Message))
	case available != nil && response.TimedOut():
		return result.Fail(Timeout, message+", although the APIService is Available",
			"kube-apiserver's last probe, as a member of system:masters, was answered. For other users the "+
				"server first sends a SubjectAccessReview, so check its egress to kube-apiserver, and then its load.")
	case response.TimedOut():
		return explainPath(message)
	case response.Code == 0 && !errors.Is(response.Err, apiclient.ErrTimeout):
		return notChecked("the connection to kube-apiserver failed: %w", response.AsError())
	}
	return explainStatus(response.Code, message)
}

func explainCondition(message string) result.Result {
	if match := probeStatus.FindStringSubmatch(message); match != nil {
		code, _ := strconv.Atoi(match[1])
		return explainStatus(code, message)
	}
	if _, known := findCause(pathCauses, message); known || probeUnanswered.MatchString(message) {
		return explainPath(message)
	}
	return unplaced(message)
}
