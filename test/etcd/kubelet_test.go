//go:build matrix && linux

package etcd

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/skewsafe/skewsafe/internal/tools/harness"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

// kubectlShim answers "exec" and "logs" from the files that the kubelet writes, and passes the rest to kubectl.
const kubectlShim = `#!/usr/bin/env bash
case $2 in
  exec) source "$PODS/$3.env" && exec "${@:5}" ;;
  logs) exec cat "$PODS/${3#pod/}.log" ;;
  *) exec "$KUBECTL" "$@" ;;
esac
`

// A kubelet runs the pods of the namespace skewsafe as processes, with their commands, variables and volumes. Each etcd
// member has its DNS name and a loopback address of its own.
type kubelet struct {
	t    *testing.T
	host *controlplane.Host
	// dir holds a directory for each volume, and the files for kubectlShim.
	dir string
	// bin holds the programs of etcd's image, and kubectlShim.
	bin string
	// subnet is the first three parts of the members' addresses.
	subnet  string
	running map[types.UID]*harness.Process
}

func startKubelet(t *testing.T, host *controlplane.Host) *kubelet {
	k := &kubelet{
		t:       t,
		host:    host,
		dir:     harness.TempDir(t),
		bin:     harness.TempDir(t),
		subnet:  fmt.Sprintf("127.%d.%d.", 1+rand.IntN(250), rand.IntN(250)),
		running: map[types.UID]*harness.Process{},
	}
	k.write(filepath.Join(k.bin, "kubectl"), kubectlShim)
	harness.Must(t, os.Symlink(controlplane.Build(t, controlplane.EtcdProgram), filepath.Join(k.bin, "etcd")))
	for _, tool := range []string{"etcdctl", "etcdutl"} {
		binary := harness.Output(t, "building "+tool, exec.Command("go", "tool", "-n", tool))
		harness.Must(t, os.Symlink(binary, filepath.Join(k.bin, tool)))
	}

	hosts := "127.0.0.1 localhost\n"
	for n := range 3 {
		hosts += fmt.Sprintf("%s1%d etcd-%[2]d.etcd\n", k.subnet, n)
	}
	k.write(filepath.Join(k.dir, "hosts"), hosts)
	harness.Must(t, syscall.Mount(filepath.Join(k.dir, "hosts"), "/etc/hosts", "", syscall.MS_BIND, ""))

	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		wait.UntilWithContext(t.Context(), k.sync, 500*time.Millisecond)
	}()
	t.Cleanup(func() {
		<-stopped
		for _, process := range k.running {
			process.End(t)
		}
	})
	return k
}

func (k *kubelet) write(file, text string) {
	harness.Must(k.t, os.MkdirAll(filepath.Dir(file), 0o700))
	harness.Must(k.t, os.WriteFile(file, []byte(text), 0o700))
}

// sync ignores errors of the host, because the next sync tries again.
func (k *kubelet) sync(ctx context.Context) {
	pods := k.host.Client.CoreV1().Pods(namespace)
	list, err := pods.List(ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/name!=skewsafe-apiserver"})
	if err != nil {
		return
	}
	wanted := map[types.UID]bool{}
	for _, pod := range list.Items {
		wanted[pod.UID] = true
	}
	for uid, process := range k.running {
		if !wanted[uid] {
			process.Kill()
			delete(k.running, uid)
		}
	}
	for _, pod := range list.Items {
		switch process := k.running[pod.UID]; {
		case process != nil && process.Running():
		case process != nil && pod.Spec.RestartPolicy == corev1.RestartPolicyNever:
			k.write(filepath.Join(k.dir, pod.Name+".log"), process.Logs())
			pod.Status.Phase = corev1.PodFailed
			if process.Wait(k.t) == 0 {
				pod.Status.Phase = corev1.PodSucceeded
			}
			_, _ = pods.UpdateStatus(ctx, &pod, metav1.UpdateOptions{})
		default:
			if command, err := k.command(ctx, &pod); err == nil {
				k.running[pod.UID] = harness.Spawn(k.t, pod.Name, k.dir, command)
			}
		}
	}
}

// command fails while a volume of the pod is missing.
func (k *kubelet) command(ctx context.Context, pod *corev1.Pod) (*exec.Cmd, error) {
	container := pod.Spec.Containers[0]
	replacements := []string{"0.0.0.0", k.subnet + "1" + strings.TrimPrefix(pod.Name, "etcd-"), "$(POD_NAME)", pod.Name}
	for _, mount := range container.VolumeMounts {
		dir, err := k.volume(ctx, pod, mount.Name)
		if err != nil {
			return nil, err
		}
		replacements = append(replacements, mount.MountPath+"/", dir+"/")
	}
	expand := strings.NewReplacer(replacements...).Replace

	var env []string
	for _, source := range container.EnvFrom {
		configMap, err := k.host.Client.CoreV1().ConfigMaps(namespace).Get(ctx, source.ConfigMapRef.Name, metav1.GetOptions{})
		if err != nil && !*source.ConfigMapRef.Optional {
			return nil, err
		}
		for name, value := range configMap.Data {
			env = append(env, name+"="+value)
		}
	}
	for _, variable := range container.Env {
		env = append(env, variable.Name+"="+expand(variable.Value))
	}
	k.write(filepath.Join(k.dir, pod.Name+".env"), "export "+strings.Join(env, " "))

	command := exec.Command(filepath.Join(k.bin, container.Command[0]))
	for _, arg := range append(container.Command[1:], container.Args...) {
		command.Args = append(command.Args, expand(arg))
	}
	command.Env = env
	return command, nil
}

// volume returns the directory of one of the pod's volumes.
func (k *kubelet) volume(ctx context.Context, pod *corev1.Pod, name string) (string, error) {
	core := k.host.Client.CoreV1()
	volume := pod.Spec.Volumes[slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name })]
	dir := filepath.Join(k.dir, string(pod.UID), name)
	switch {
	case volume.PersistentVolumeClaim != nil:
		claimName := volume.PersistentVolumeClaim.ClaimName
		claim, err := core.PersistentVolumeClaims(namespace).Get(ctx, claimName, metav1.GetOptions{})
		if err != nil {
			return "", err
		}
		dir = filepath.Join(k.dir, string(claim.UID))
	case volume.Secret != nil:
		secret, err := core.Secrets(namespace).Get(ctx, volume.Secret.SecretName, metav1.GetOptions{})
		if err != nil {
			return "", err
		}
		for file, data := range secret.Data {
			k.write(filepath.Join(dir, file), string(data))
		}
	}
	return dir, os.MkdirAll(dir, 0o700)
}

// shell runs a command in the repository, with a kubectl for this cluster.
func (k *kubelet) shell(script string) (string, error) {
	command := exec.CommandContext(k.t.Context(), "bash", "-euc", script)
	command.Dir = controlplane.Root(k.t)
	command.Env = append(os.Environ(),
		"PATH="+k.bin+":"+os.Getenv("PATH"),
		"PODS="+k.dir,
		"KUBECTL="+controlplane.Kubectl(k.t, k.host.Minor),
		"KUBECONFIG="+k.host.Kubeconfig,
		"KUBECACHEDIR="+filepath.Join(k.dir, "cache"),
	)
	output, err := command.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w:\n%s", script, err, output)
	}
	return string(output), err
}
