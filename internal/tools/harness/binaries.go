package harness

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

var binaries OnceMap[string]

// Binary returns the path of a Kubernetes program of that minor or exact version, such as kube-apiserver,
// kube-controller-manager or kubectl. It looks in $KUBE_BIN_DIRS and in the user's cache. Otherwise it downloads,
// installs or compiles the program into that cache.
func Binary(t T, version, program string) string {
	t.Helper()
	r := releaseOf(t, version)
	return binaries.Get(r.name()+"/"+program, func() string {
		if file := r.findNamed(t, program); file != "" {
			return file
		}
		return r.cached(t, program)
	})
}

// cached returns the program's path in the cache, and fills it if need be. Each source writes elsewhere and then
// renames, so an interruption never leaves part of a program at that path.
func (r release) cached(t T, program string) string {
	t.Helper()
	prefix := filepath.Join(cacheDir(t), "kubernetes", r.version)
	file := filepath.Join(prefix, "bin", program)
	defer Lock(t, prefix+"-"+r.lockName(program)+".lock")()
	Must(t, os.MkdirAll(filepath.Dir(file), 0o755))
	if !Exists(file) {
		r.download(t, program, file)
	}
	if !Exists(file) && r.packaged {
		r.install(t, prefix)
	}
	if !Exists(file) {
		r.compile(t, program, file)
	}
	return file
}

// lockName is shared by all the programs of a package, which arrive together.
func (r release) lockName(program string) string {
	if r.packaged {
		return "package"
	}
	return program
}

// findNamed searches $KUBE_BIN_DIRS for a program beside a kube-apiserver that matches r.
func (r release) findNamed(t T, program string) string {
	t.Helper()
	for _, dir := range filepath.SplitList(os.Getenv("KUBE_BIN_DIRS")) {
		if dir == "" {
			continue
		}
		hosts := hostsIn(t, dir)
		if len(hosts) == 0 {
			t.Logf("KUBE_BIN_DIRS has %q, which holds no kube-apiserver. Name the directory that contains it.", dir)
		}
		for _, host := range hosts {
			out, err := exec.Command(host, "--version").Output()
			if err != nil {
				t.Logf("KUBE_BIN_DIRS has %s, which does not run: %v", host, err)
			}
			file := filepath.Join(filepath.Dir(host), program)
			if r.matches(string(out)) && Exists(file) {
				return file
			}
		}
	}
	return ""
}

// hostsIn returns the kube-apiservers in a directory, or up to four levels below it. That covers a directory for each
// version, an unpacked server tarball and setup-envtest's store.
func hostsIn(t T, dir string) []string {
	t.Helper()
	dir, err := filepath.Abs(dir)
	Must(t, err)
	var hosts []string
	for depth := range 5 {
		names, err := fs.Glob(os.DirFS(dir), strings.Repeat("*/", depth)+"kube-apiserver")
		Must(t, err)
		for _, name := range names {
			host := filepath.Join(dir, name)
			if info, err := os.Stat(host); err == nil && !info.IsDir() {
				hosts = append(hosts, host)
			}
		}
	}
	return hosts
}

// install tries conda-forge. Failing is not fatal, since compiling always works.
func (r release) install(t T, prefix string) {
	if _, err := exec.LookPath("micromamba"); err != nil {
		return
	}
	t.Logf("Installing Kubernetes %s from conda-forge", r.version)
	partial := prefix + ".partial"
	Must(t, os.RemoveAll(partial))
	defer func() { _ = os.RemoveAll(partial) }()
	p := Start(t, "micromamba", exec.Command("micromamba", "create", "--quiet", "--yes", "--prefix", partial,
		"--channel", "conda-forge", "kubernetes-server="+r.version, "kubernetes-client="+r.version))
	if p.waitWithProgress(t, "installing") != 0 {
		t.Logf("micromamba failed:\n%s", p.Tail())
		return
	}
	// The programs need no other file of the package.
	programs, err := os.ReadDir(filepath.Join(partial, "bin"))
	Must(t, err)
	for _, program := range programs {
		Must(t, os.Rename(filepath.Join(partial, "bin", program.Name()), filepath.Join(prefix, "bin", program.Name())))
	}
}
