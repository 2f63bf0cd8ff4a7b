package skewcheck

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/skewsafe/skewsafe/internal/tools/harness"
)

// standardFlags are those of k8s.io/apiserver and custom-metrics-apiserver that skewcheck sets.
var standardFlags = []struct{ name, value string }{
	{"bind-address", "127.0.0.1"},
	{"cert-dir", "{dir}"},
	{"tls-cert-file", "{cert}"},
	{"tls-private-key-file", "{key}"},
	{"kubeconfig", "{kubeconfig}"},
	{"lister-kubeconfig", "{kubeconfig}"},
	{"authentication-kubeconfig", "{kubeconfig}"},
	{"authorization-kubeconfig", "{kubeconfig}"},
	{"etcd-servers", "{etcd}"},
}

// A program is the user's command line, with placeholders.
type program struct {
	path string
	args []string
	// help is the output of --help.
	help string
}

// placeholders holds the values for one run of a program.
type placeholders struct {
	port                             int
	kubeconfig, etcd, cert, key, dir string
}

func (p program) command(values placeholders) *exec.Cmd {
	replacer := strings.NewReplacer(
		"{port}", strconv.Itoa(values.port),
		"{kubeconfig}", values.kubeconfig,
		"{etcd}", values.etcd,
		"{cert}", values.cert,
		"{key}", values.key,
		"{dir}", values.dir,
	)
	cmd := exec.Command(p.path)
	for _, arg := range p.args {
		cmd.Args = append(cmd.Args, replacer.Replace(arg))
	}
	// Keep the server away from the user's own cluster, and from the one in which a CI job runs.
	cmd.Env = append(os.Environ(), "KUBECONFIG="+values.kubeconfig, "KUBERNETES_SERVICE_HOST=", "KUBERNETES_MASTER=")
	return cmd
}

// inspectProgram reads the program's --help, and returns its command line with the standard flags that it takes.
func inspectProgram(t harness.T, commandLine []string, timeout time.Duration) program {
	path, err := exec.LookPath(commandLine[0])
	if err != nil {
		t.Fatalf("cannot run the server: %v. Build it, and give its path, such as ./my-apiserver", err)
	}
	p := program{path: path, args: commandLine[1:]}

	// If the program ignores --help and starts, these values give it nothing to connect to.
	dir := harness.TempDir(t)
	missing := filepath.Join(dir, "missing")
	help := program{path: path, args: append(slices.Clone(p.args), "--help")}
	process := harness.Start(t, filepath.Base(path), help.command(placeholders{
		port:       harness.FreePort(t),
		kubeconfig: os.DevNull,
		etcd:       "http://" + harness.Loopback(harness.FreePort(t)),
		cert:       missing,
		key:        missing,
		dir:        dir,
	}))
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	ended := poll(ctx, t, func() bool { return !process.Running() })
	process.Kill()

	p.help = process.Logs()
	p.addFlags(listedFlags(p.help))
	if !p.uses("{port}") {
		rejectInClusterOnly(t, process)
		state := "did not end within " + timeout.String() + " (a third of --timeout)"
		if ended {
			state = "ended with " + process.State()
		}
		t.Fatalf("%s --help %s, and listed no --secure-port. If the server takes its port in another way, "+
			"write {port} in its arguments. It printed:\n%s", commandLine[0], state, lastLines(process))
	}
	return p
}

// rejectInClusterOnly ends the run if a program has stopped for lack of a pod. That is no fault of the server.
func rejectInClusterOnly(t harness.T, process *harness.Process) {
	if line := inClusterOnly.FindString(process.Logs()); line != "" && !process.Running() {
		t.Fatalf("the server reads the in-cluster configuration, which exists only in a pod. If it can take a "+
			"kubeconfig, write {kubeconfig} in its arguments. Otherwise install it in a test cluster, and run "+
			"skewcheck --kubeconfig=PATH --group=GROUP. It printed:\n%.600s", line)
	}
}

var inClusterOnly = regexp.MustCompile(
	`.*(unable to load in-cluster configuration|/var/run/secrets/kubernetes.io/serviceaccount/\S+ no such file).*`)

// flagInHelp matches the start of a flag's entry in the help of pflag, cobra or Go's flag package.
var flagInHelp = regexp.MustCompile(`(?m)^\s*(?:-\w, )?--?([\w-]+)`)

func listedFlags(help string) sets.Set[string] {
	flags := sets.New[string]()
	for _, match := range flagInHelp.FindAllStringSubmatch(help, -1) {
		flags.Insert(match[1])
	}
	return flags
}

// addFlags adds each standard flag that the program takes, unless the user has set it.
func (p *program) addFlags(taken sets.Set[string]) {
	given := listedFlags(strings.Join(p.args, "\n"))
	if given.Has("embedded-etcd-dir") {
		given.Insert("etcd-servers") // servers that were copied from our sample refuse both together
	}
	p.args = slices.Clone(p.args)
	// This overrides a fixed port, which might be in use.
	if taken.Has("secure-port") && !p.uses("{port}") {
		p.args = append(p.args, "--secure-port={port}")
	}
	for _, flag := range standardFlags {
		if taken.Has(flag.name) && !given.Has(flag.name) {
			p.args = append(p.args, "--"+flag.name+"="+flag.value)
		}
	}
}

func (p program) uses(placeholder string) bool {
	return slices.ContainsFunc(p.args, func(arg string) bool { return strings.Contains(arg, placeholder) })
}

// cause matches the lines in which Go programs say why they stop. Usage text or a stack trace may follow them.
var cause = regexp.MustCompile(`(?m)^(panic: |fatal error: |Error: |F\d{4} ).*`)

// lastLines returns the part of a log that is most likely to say why a program stopped.
func lastLines(process *harness.Process) string {
	if line := cause.FindString(process.Logs()); line != "" {
		return line
	}
	if process.Tail() == "" {
		return "(nothing)"
	}
	lines := strings.Split(process.Tail(), "\n")
	return strings.Join(lines[max(0, len(lines)-3):], "\n")
}
