//go:build race

package negotiate

import "runtime"

// The race detector itself can crash when two threads run timers of one synctest bubble: https://go.dev/issue/78156.
// It finds races by the order of synchronization, so it needs no second thread.
func init() { runtime.GOMAXPROCS(1) }
