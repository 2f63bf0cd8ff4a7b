package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Process is one run of a child process.
type Process struct {
	name    string
	cmd     *exec.Cmd
	logFile string
	exited  chan struct{}
}

// StartProcess runs any program until t ends.
func StartProcess(t T, binary string, args ...string) *Process {
	t.Helper()
	return Start(t, filepath.Base(binary), exec.Command(binary, args...))
}

// Start is StartProcess for a command that needs more than arguments.
func Start(t T, name string, cmd *exec.Cmd) *Process {
	t.Helper()
	p := Spawn(t, name, TempDir(t), cmd)
	t.Cleanup(p.Kill)
	return p
}

// Spawn starts cmd in a process group of its own, with its log in dir. Ending it is the caller's job.
func Spawn(t T, name, dir string, cmd *exec.Cmd) *Process {
	t.Helper()
	log, err := os.CreateTemp(dir, "*.log")
	Must(t, err)
	defer func() { _ = log.Close() }()
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	cmd.Stderr = log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	Must(t, cmd.Start())
	p := &Process{name: name, cmd: cmd, logFile: log.Name(), exited: make(chan struct{})}

	killGroup, err := watchdog(cmd.Process.Pid)
	go func() {
		defer close(p.exited)
		_ = cmd.Wait()
		if err == nil {
			killGroup() // it may have left children behind
		}
	}()
	if err != nil {
		p.Kill()
		t.Fatalf("starting the watchdog of %s: %v", name, err)
	}
	return p
}

// watchdog kills a process group when trigger is called, or when this process dies for whatever reason: either closes
// the pipe on which a shell waits. Pdeathsig works only on Linux, and does not kill grandchildren.
func watchdog(group int) (trigger func(), err error) {
	sh := exec.Command("sh", "-c", `read -r _; kill -s KILL -- "-$0"`, strconv.Itoa(group))
	sh.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	pipe, err := sh.StdinPipe()
	if err != nil {
		return nil, err
	}
	return func() {
		_ = pipe.Close()
		_ = sh.Wait()
	}, sh.Start()
}

// Pid returns the process's ID.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Running is true until the process exits.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// State says how the process ended, such as "exit status 1". It must have ended.
func (p *Process) State() string { return p.cmd.ProcessState.String() }

// Logs returns all that this run has printed.
func (p *Process) Logs() string {
	logs, err := os.ReadFile(p.logFile)
	if err != nil {
		return err.Error()
	}
	return string(logs)
}

// AwaitLog waits until the process has printed text.
func (p *Process) AwaitLog(t T, text string) {
	t.Helper()
	Eventually(t, "the log of "+p.name, func() error {
		if !strings.Contains(p.Logs(), text) {
			return fmt.Errorf("it lacks %q", text)
		}
		return nil
	})
}

// Kill is kill -9. It returns when the process is gone.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Stop asks for a graceful shutdown, and returns the exit code.
func (p *Process) Stop(t T) int {
	t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait(t)
}

// Pause freezes the process, as a stalled machine would.
func (p *Process) Pause() { p.Signal(syscall.SIGSTOP) }

// Resume ends a Pause.
func (p *Process) Resume() { p.Signal(syscall.SIGCONT) }

// Signal signals the process and its children, if it still runs.
func (p *Process) Signal(signal syscall.Signal) {
	if p.Running() {
		_ = syscall.Kill(-p.Pid(), signal)
	}
}

// Wait waits for the process to exit by itself, and returns its exit code: -1 if a signal ended it.
func (p *Process) Wait(t T) int {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Timeout):
		t.Fatalf("%s still runs after %s", p.name, Timeout)
	}
	return p.cmd.ProcessState.ExitCode()
}

// waitWithProgress is Wait for downloads and builds, which have no time limit.
func (p *Process) waitWithProgress(t T, what string) int {
	t.Helper()
	began := time.Now()
	ticks := time.Tick(15 * time.Second)
	for {
		select {
		case <-p.exited:
			return p.cmd.ProcessState.ExitCode()
		case <-t.Context().Done():
			p.Kill()
			t.Fatalf("%s: %v", what, t.Context().Err())
		case <-ticks:
			t.Logf("  %s: %s so far", what, time.Since(began).Round(time.Second))
		}
	}
}

// WaitUntil is Eventually, but gives up as soon as the process exits.
func (p *Process) WaitUntil(t T, state string, check func() error) {
	t.Helper()
	Eventually(t, p.name+" to be "+state, func() error {
		t.Helper()
		if !p.Running() {
			t.Fatalf("%s ended (%s) before it was %s:\n%s", p.name, p.cmd.ProcessState, state, p.Tail())
		}
		return check()
	})
}

// End kills the process, if there is one, and shows the end of its log if t has failed.
func (p *Process) End(t T) {
	if p == nil {
		return
	}
	p.Kill()
	if t.Failed() {
		t.Logf("--- the end of the log of %s:\n%s", p.name, p.Tail())
	}
}

// Tail returns the last lines of Logs.
func (p *Process) Tail() string {
	lines := strings.Split(strings.TrimSpace(p.Logs()), "\n")
	return strings.Join(lines[max(0, len(lines)-25):], "\n")
}

// RunToEnd runs a download or a build, and reports progress. It must succeed.
func RunToEnd(t T, what string, cmd *exec.Cmd) {
	t.Helper()
	p := Start(t, what, cmd)
	if p.waitWithProgress(t, what) != 0 {
		t.Fatalf("%s failed:\n%s", what, p.Tail())
	}
}

// Output is RunToEnd, and returns the standard output.
func Output(t T, what string, cmd *exec.Cmd) string {
	t.Helper()
	var out strings.Builder
	cmd.Stdout = &out
	RunToEnd(t, what, cmd)
	return strings.TrimSpace(out.String())
}
