//go:build chart

package chart

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	serverKey = "Deployment/skewsafe-apiserver"
	etcdKey   = "StatefulSet/skewsafe-etcd"
)

func TestLint(t *testing.T) {
	t.Parallel()
	_, err := run("", "helm", "lint", "--strict", chartDir(t))
	check(t, err)
}

func TestBadValuesAreRefused(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		// The schema names the key.
		"replicaCount: 3":               "replicaCount",
		"etcd: {mode: ha}":              "embedded",
		"etcd: {persistence: {siz: 1}}": "siz",
		"etcd: null":                    "etcd",
		"minCompatibilityVersion: 1.10": "minCompatibilityVersion",
		"image: {tag: 1.10}":            "tag",
		"containerPort: 443":            "containerPort",
		"apiService: {versions: []}":    "versions",
		"apiService: {versions: [v2]}":  "v1beta1",
		"fullnameOverride: 1st":         "fullnameOverride",
		"podLabels: {debug: true}":      "podLabels",
		// The templates name the fix.
		"replicas: 2":            "set etcd.mode to cluster or external",
		"etcd: {mode: external}": "etcd.external.servers",
		"etcd: {external: {servers: ['http://e:2379']}}":                               "set etcd.mode=external",
		"etcd: {mode: external, external: {servers: ['https://e:2379']}}":              "set etcd.external.tlsSecret",
		"etcd: {mode: external, external: {servers: ['http://e:2379'], tlsSecret: s}}": "use an https URL",
		"etcd: {mode: cluster, persistence: {existingClaim: c}}":                       "set etcd.mode=embedded",

		"minCompatibilityVersion: skewsafe=1.3":          "give a release such as",
		"minCompatibilityVersion: '1.10'":                "use a newer chart",
		"serviceAccount: {create: false}":                "set serviceAccount.name",
		"rbac: {create: false, extraRules: [verbs: []]}": "your own ClusterRole",
		"tls: {certManager: {issuerRef: {name: ca}}}":    "set tls.type=cert-manager",
		"podLabels: {app.kubernetes.io/name: mine}":      "use another label",
		"args: [--secure-port=4443]":                     "use the value containerPort",
		"extraEnv: [name: MIN_COMPATIBILITY_VERSION]":    "set minCompatibilityVersion",
	} {
		t.Run(values, func(t *testing.T) {
			t.Parallel()
			_, err := template(t, "skewsafe", "skewsafe", values)
			wantError(t, err, want)
		})
	}
}

func TestTextStaysText(t *testing.T) {
	t.Parallel()
	const values = `
commonLabels: {team: "007"}
podAnnotations: {note: "a: b # {{ .Release.Name }}\nc"}
image: {tag: "1.10"}
serviceAccount: {name: "true"}
priorityClassName: "null"
etcd: {persistence: {existingClaim: "1e3"}}
args: ['--audit-log-path=a: "b" #c', "5"]
`
	// As Windows editors save it.
	out, err := template(t, "1.5", "2024", "\ufeff"+strings.ReplaceAll(values, "\n", "\r\n"))
	check(t, err)
	all := decode(t, out)
	deployment := typed[appsv1.Deployment](t, all, serverKey)
	pod := deployment.Spec.Template
	args := pod.Spec.Containers[0].Args
	subject := typed[rbacv1.RoleBinding](t, all, "RoleBinding/skewsafe:auth-reader").Subjects[0]
	for want, got := range map[string]string{
		"2024":                          deployment.Namespace,
		"1.5":                           deployment.Labels["app.kubernetes.io/instance"],
		"007":                           pod.Labels["team"],
		"a: b # {{ .Release.Name }}\nc": pod.Annotations["note"],
		"skewsafe-apiserver:1.10":       pod.Spec.Containers[0].Image,
		"true":                          pod.Spec.ServiceAccountName,
		"2024/true":                     subject.Namespace + "/" + subject.Name,
		"null":                          pod.Spec.PriorityClassName,
		"1e3":                           pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName,
		`--audit-log-path=a: "b" #c`:    args[len(args)-2],
		"5":                             args[len(args)-1],
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestPodValuesReachTheirPods(t *testing.T) {
	t.Parallel()
	all := render(t, `
imagePullSecrets: [name: login]
nodeSelector: {pool: server}
tolerations: [key: server]
topologySpreadConstraints: [topologyKey: server]
affinity: {nodeAffinity: {}}
podLabels: {role: server}
resources: {limits: {memory: 1Gi}}
podSecurityContext: {runAsUser: null}
etcd:
  mode: cluster
  cluster:
    nodeSelector: {pool: etcd}
    tolerations: [key: etcd]
    topologySpreadConstraints: [topologyKey: etcd]
    affinity: {nodeAffinity: {}}
    podLabels: {role: etcd}
    resources: {limits: {memory: 1Gi}}
`)
	for role, pod := range map[string]corev1.PodTemplateSpec{
		"server": typed[appsv1.Deployment](t, all, serverKey).Spec.Template,
		"etcd":   typed[appsv1.StatefulSet](t, all, etcdKey).Spec.Template,
	} {
		spec := pod.Spec
		got := []string{
			pod.Labels["role"], spec.NodeSelector["pool"], spec.Tolerations[0].Key,
			spec.TopologySpreadConstraints[0].TopologyKey, spec.ImagePullSecrets[0].Name,
			spec.Containers[0].Resources.Limits.Memory().String(),
		}
		if diff := cmp.Diff([]string{role, role, role, role, "login", "1Gi"}, got); diff != "" {
			t.Errorf("%s: %s", role, diff)
		}
		if spec.Affinity.PodAntiAffinity != nil || spec.SecurityContext.RunAsUser != nil {
			t.Errorf("%s kept a default that was replaced: %v, %v", role, spec.Affinity, spec.SecurityContext)
		}
	}
}

func TestServerValuesReachTheDeployment(t *testing.T) {
	t.Parallel()
	digest := "sha256:" + strings.Repeat("a", 64)
	all := render(t, `
replicas: 0
image: {digest: "`+digest+`"}
hostNetwork: {enabled: true}
updateStrategy: {type: Recreate}
extraEnv: [name: GOMEMLIMIT]
extraVolumes: [name: audit]
extraVolumeMounts: [name: audit]
etcd: {mode: external, external: {servers: ["https://a:2379", "https://b:2379"], tlsSecret: mine}}
`)
	spec := typed[appsv1.Deployment](t, all, serverKey).Spec
	pod := spec.Template.Spec
	container := pod.Containers[0]
	for value, ok := range map[string]bool{
		"replicas":          *spec.Replicas == 0,
		"image":             container.Image == "skewsafe-apiserver@"+digest,
		"hostNetwork":       pod.HostNetwork && pod.DNSPolicy == corev1.DNSClusterFirstWithHostNet,
		"updateStrategy":    spec.Strategy == appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType},
		"extraEnv":          container.Env[2].Name == "GOMEMLIMIT",
		"extraVolumes":      pod.Volumes[1].Name == "audit",
		"extraVolumeMounts": container.VolumeMounts[1].Name == "audit",
		"servers":           slices.Contains(container.Args, "--etcd-servers=https://a:2379,https://b:2379"),
		"tlsSecret":         pod.Volumes[0].Secret.SecretName == "mine",
	} {
		if !ok {
			t.Errorf("%s had no effect", value)
		}
	}
}

func TestValuesThatOmitObjects(t *testing.T) {
	t.Parallel()
	for values, omitted := range map[string]string{
		"rbac: {create: false}\nstorageVersionLease: {enabled: true}": "Role",

		"serviceAccount: {create: false, name: mine}":                  "ServiceAccount/",
		"etcd: {persistence: {existingClaim: mine}}":                   "PersistentVolumeClaim/",
		"etcd: {mode: cluster}\npodDisruptionBudget: {enabled: false}": "PodDisruptionBudget/",
		"apiService: {versions: [v1beta1]}":                            "APIService/v1.",
	} {
		for key := range render(t, values) {
			if strings.Contains(key, omitted) {
				t.Errorf("%q renders %s", values, key)
			}
		}
	}
}

func TestOwnIssuerAndRules(t *testing.T) {
	t.Parallel()
	all := render(t, `
tls: {type: cert-manager, certManager: {issuerRef: {kind: ClusterIssuer, name: mine}}}
rbac: {extraRules: [{apiGroups: [""], resources: [configmaps], verbs: [get]}]}
`)
	issuer, _, err := unstructured.NestedStringMap(all["Certificate/skewsafe-apiserver"].Object, "spec", "issuerRef")
	check(t, err)
	if issuer["kind"] != "ClusterIssuer" || issuer["name"] != "mine" || all["Issuer/skewsafe-apiserver-ca"] != nil {
		t.Errorf("the issuer is %v, or the chart still has a CA of its own", issuer)
	}
	rules := typed[rbacv1.ClusterRole](t, all, "ClusterRole/skewsafe:apiserver").Rules
	if last := rules[len(rules)-1]; !slices.Equal(last.Resources, []string{"configmaps"}) {
		t.Errorf("the last rule is %v", last)
	}
}
