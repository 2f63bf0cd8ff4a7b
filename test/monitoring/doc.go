// Package monitoring tests the scrape configuration and the alerts. The tests that need helm or promtool have the build
// tag "chart".
package monitoring
