// Package chart tests the Helm chart: against the kustomize overlays, with unusual and bad values, and on real hosts.
// It needs Helm 3 or 4 on PATH, so it is behind the build tag "chart". Run it with "make test-chart".
package chart
