package skewcheck

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestBudget(t *testing.T) {
	const s = time.Second
	for name, c := range map[string]struct{ hostStartup, serverStartup, wantStep, wantEnd time.Duration }{
		"a quick start":         {hostStartup: 4 * s, serverStartup: 2 * s, wantStep: 10 * s, wantEnd: 29 * s},
		"a slow server":         {hostStartup: 4 * s, serverStartup: 20 * s, wantStep: 3 * s, wantEnd: 29 * s},
		"a slow kube-apiserver": {hostStartup: 60 * s, serverStartup: 2 * s, wantStep: 7 * s, wantEnd: 79 * s},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			time.Sleep(c.hostStartup)
			b := newBudget(30*s, c.hostStartup)
			time.Sleep(c.serverStartup)
			if step, end := b.step(), b.end.Sub(began); step != c.wantStep || end != c.wantEnd {
				t.Errorf("%s: a step takes %s and the host %s, want %s and %s", name, step, end, c.wantStep, c.wantEnd)
			}
		})
	}
}
