package skewcheck

import (
	"strings"
	"testing"
)

func TestAddFlags(t *testing.T) {
	const help = `Flags:
      --cert-dir string       Ignored if --tls-cert-file is set.
      --etcd-servers strings
  -p, --secure-port int
  -kubeconfig string
`
	for args, want := range map[string]string{
		"serve": "serve --secure-port={port} --cert-dir={dir} --kubeconfig={kubeconfig} --etcd-servers={etcd}",
		"--secure-port=443 --cert-dir /x --etcd-servers=y": "--secure-port=443 --cert-dir /x --etcd-servers=y " +
			"--secure-port={port} --kubeconfig={kubeconfig}",
		"--listen=:{port} -kubeconfig=x --embedded-etcd-dir={dir}": "--listen=:{port} -kubeconfig=x " +
			"--embedded-etcd-dir={dir} --cert-dir={dir}",
	} {
		p := program{args: strings.Fields(args)}
		p.addFlags(listedFlags(help))
		if got := strings.Join(p.args, " "); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestServerCannotFindTheUsersCluster(t *testing.T) {
	t.Setenv("KUBECONFIG", "production")
	t.Setenv("KUBERNETES_SERVICE_HOST", "production")
	p := program{path: "sh", args: []string{"-c", `printf %s "$KUBECONFIG,$KUBERNETES_SERVICE_HOST"`}}
	out, err := p.command(placeholders{kubeconfig: "test"}).Output()
	if err != nil || string(out) != "test," {
		t.Errorf("got %q, %v", out, err)
	}
}
