package doctor

import (
	"crypto/x509"
	"slices"
	"time"

	"k8s.io/client-go/util/cert"
)

// checkAPIServices looks at how the host verifies the server.
func (e *serverDiagnoser) checkAPIServices() {
	const check = "tls"
	for _, apiService := range e.apiServices {
		if apiService.Spec.InsecureSkipTLSVerify {
			e.report.fail(check, Warning, unverified, apiService.Name+" sets insecureSkipTLSVerify",
				"The server's certificate is not verified. Set caBundle instead.")
		}
		authorities, err := cert.ParseCertsPEM(apiService.Spec.CABundle)
		if err != nil {
			continue // the request check fails if the bundle is needed
		}
		last := slices.MaxFunc(authorities, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
		// A short-lived CA is normally renewed well before the last tenth of its lifetime.
		if time.Until(last.NotAfter) < min(7*24*time.Hour, last.NotAfter.Sub(last.NotBefore)/10) {
			end := last.NotAfter.Format(time.RFC3339)
			e.report.fail(check, Warning, caExpiring, "the caBundle of "+apiService.Name+" is valid only until "+end,
				"After that every request fails. Renew the CA and the server's certificate.")
		}
	}
}
