package harness

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestChildDiesWithAKilledParent(t *testing.T) {
	const variable = "HARNESS_TEST_PARENT"
	if dir := os.Getenv(variable); dir != "" {
		t.Setenv("TMPDIR", dir)
		child := StartProcess(t, "sleep", "600")
		fmt.Println(child.Pid())
		child.Wait(t)
		return
	}
	t.Setenv(variable, t.TempDir())
	parent := StartProcess(t, os.Args[0], "-test.run=^"+t.Name()+"$")
	var pid int
	Eventually(t, "the child", func() error {
		_, err := fmt.Sscanln(parent.Logs(), &pid)
		return err
	})
	Must(t, syscall.Kill(pid, 0))
	parent.Kill()
	awaitDeath(t, pid)
}

func TestGrandchildDiesWithAChildThatExits(t *testing.T) {
	child := StartProcess(t, "sh", "-c", "sleep 600 & echo $!")
	child.Wait(t)
	var pid int
	_, err := fmt.Sscanln(child.Logs(), &pid)
	Must(t, err)
	awaitDeath(t, pid)
}

func awaitDeath(t *testing.T, pid int) {
	t.Helper()
	Eventually(t, "the child to die", func() error {
		// Where init reaps no orphans, a dead child stays as a zombie.
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		if syscall.Kill(pid, 0) == nil && !strings.Contains(string(stat), ") Z ") {
			return fmt.Errorf("process %d still runs", pid)
		}
		return nil
	})
}
