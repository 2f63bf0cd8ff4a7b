// Package released checks that what users built on the last release keeps working: its flags, routes and metrics, and
// the programs that its manual shows. The tests need git history, so run them with make test-released.
package released
