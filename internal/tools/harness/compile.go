package harness

import (
	"fmt"
	goversion "go/version"
	"os"
	"os/exec"
	"regexp"
	"strings"
)

var (
	stagingModule = regexp.MustCompile(`(\S+) => \./staging`)
	goDirective   = regexp.MustCompile(`(?m)^go (\S+)`)
)

// compile builds a program of k8s.io/kubernetes in a scratch module. Its go.mod points the staging modules at
// directories that the published module lacks, so each is replaced with its own release.
func (r release) compile(t T, program, file string) {
	t.Helper()
	if _, err := exec.LookPath("go"); err != nil {
		t.Fatalf("found no %s %s: name its directory in KUBE_BIN_DIRS, set %s to a mirror that has it, "+
			"or install Go to compile it", program, r.name(), mirrorVariable)
	}
	dir := TempDir(t)
	env := append(os.Environ(), "GOWORK=off", "GOOS=", "GOARCH=")
	runGo := func(what string, args ...string) string {
		cmd := exec.Command("go", args...)
		cmd.Dir, cmd.Env = dir, env
		return Output(t, what, cmd)
	}
	const fetching = "fetching the source of Kubernetes"
	runGo(fetching, "mod", "init", "host")
	module := "k8s.io/kubernetes@v" + r.version
	if cause := runGo(fetching, "list", "-m", "-e", "-f", "{{with .Error}}{{.Err}}{{end}}", module); cause != "" {
		t.Fatalf("found no %s %s: check that Kubernetes has released v%s, give another exact version, "+
			"or name its directory in KUBE_BIN_DIRS. Go reports: %s", program, r.name(), r.version, cause)
	}
	t.Logf("Compiling %s %s, once. With 2 cores, kube-apiserver takes 3 to 10 minutes and kubectl 1 or 2.\n"+
		"To avoid that, name its directory in KUBE_BIN_DIRS, or set %s to %s or a mirror.",
		program, r.version, mirrorVariable, officialMirror)
	goMod, err := os.ReadFile(runGo(fetching, "list", "-m", "-f", "{{.GoMod}}", module))
	Must(t, err)
	if m := goDirective.FindStringSubmatch(string(goMod)); m != nil {
		installed, _, _ := strings.Cut(runGo(fetching, "env", "GOVERSION"), " ")
		if required := "go" + m[1]; goversion.Compare(installed, required) < 0 {
			env = append(env, "GOTOOLCHAIN="+required)
		}
	}
	edit := []string{"mod", "edit"}
	for _, m := range stagingModule.FindAllStringSubmatch(string(goMod), -1) {
		edit = append(edit, fmt.Sprintf("-replace=%[1]s=%[1]s@v0.%s", m[1], strings.TrimPrefix(r.version, "1.")))
	}
	runGo(fetching, edit...)
	pkg := "k8s.io/kubernetes/cmd/" + program
	runGo(fetching, "get", "-tool", pkg+"@v"+r.version)

	ldflags := "-s -w"
	for _, p := range []string{"k8s.io/component-base/version", "k8s.io/client-go/pkg/version"} {
		ldflags += fmt.Sprintf(" -X %[1]s.gitVersion=v%[2]s -X %[1]s.gitMajor=1 -X %[1]s.gitMinor=%[3]s",
			p, r.version, strings.TrimPrefix(r.minor(), "1."))
	}
	partial := file + ".partial"
	// With the default compiler flags, a host shares the build cache with a server that uses the same k8s.io release.
	runGo("compiling "+program, "build", "-ldflags="+ldflags, "-o", partial, pkg)
	Must(t, os.Rename(partial, file))
}
