package plugin

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/skewsafe/skewsafe/internal/tools/doctor"
)

func newDoctor(kubeconfig *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [APISERVICE]",
		Short: "Find out why an aggregated apiserver fails, or would on a newer Kubernetes",
		Long: `Examines the server behind an APIService, or behind every one. It makes the requests of real clients,
as reads and dry runs, and follows a failure to the Service, the workload and the pods. It changes nothing.

Exits with 0 if it found no problem, 1 if it found one, and 2 if it could not run.`,
		Example: `  kubectl skewsafe doctor
  kubectl skewsafe doctor v1beta1.custom.metrics.k8s.io -o rbac | kubectl apply -f -`,
		Args: cobra.MaximumNArgs(1),
	}
	output := addFormat(cmd, "json", "rbac")
	account := cmd.Flags().String("service-account", "",
		"The server's ServiceAccount, as NAMESPACE/NAME. The default is that of the pods behind its Service.")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var options doctor.Options
		if len(args) > 0 {
			options.APIService = args[0][strings.LastIndex(args[0], "/")+1:] // as kubectl get -o name prints it, too
		}
		if options.ServiceAccount, err = parseAccount(*account, *kubeconfig.Namespace); err != nil {
			return err
		}
		config, err := kubeconfig.ToRESTConfig()
		if err != nil {
			return err
		}
		report, err := doctor.Examine(cmd.Context(), config, options)
		if err != nil {
			return err
		}
		switch output.value {
		case "json":
			err = printJSON(cmd.OutOrStdout(), report)
		case "rbac":
			err = rbacPage(report).print(cmd.OutOrStdout())
		default:
			err = reportPage(report).print(cmd.OutOrStdout())
		}
		if err == nil && report.Count(doctor.Problem) > 0 {
			return errUnhealthy
		}
		return err
	}
	return cmd
}

// parseAccount takes NAMESPACE/NAME, NAMESPACE:NAME, the account's user name, or NAME together with --namespace.
func parseAccount(text, namespace string) (types.NamespacedName, error) {
	if text == "" {
		return types.NamespacedName{}, nil
	}
	short := strings.Replace(strings.TrimPrefix(text, serviceaccount.ServiceAccountUsernamePrefix), "/", ":", 1)
	if !strings.Contains(short, ":") {
		short = namespace + ":" + short
	}
	namespace, name, err := serviceaccount.SplitUsername(serviceaccount.ServiceAccountUsernamePrefix + short)
	if err != nil {
		return types.NamespacedName{}, fmt.Errorf("--service-account is %q: give NAMESPACE/NAME", text)
	}
	return types.NamespacedName{Namespace: namespace, Name: name}, nil
}

func rbacPage(report doctor.Report) *page {
	p := &page{}
	for _, server := range report.Servers {
		p.missingRBAC(server)
		if server.UpgradeRBAC != "" {
			p.line("# What %s would need with a newer Kubernetes or k8s.io/apiserver. It can be applied now.",
				server.ServiceAccount)
			p.WriteString(server.UpgradeRBAC + "\n")
		}
	}
	return p
}

func (p *page) missingRBAC(server *doctor.Server) {
	if server.MissingRBAC != "" {
		p.line("# The missing RBAC of %s", server.ServiceAccount)
		p.WriteString(server.MissingRBAC + "\n")
	}
}

func reportPage(report doctor.Report) *page {
	p := &page{}
	for _, server := range report.Servers {
		p.table([][]string{
			{"APIServices:", strings.Join(server.APIServices, ", ")},
			{"Service:", server.Service},
			{"ServiceAccount:", cmp.Or(server.ServiceAccount, "unknown")},
		})
		apis := [][]string{{"DEPENDENT API", "SERVED", "PERMITTED"}}
		for _, api := range server.APIs {
			permitted := "unknown"
			if api.Permitted != nil {
				permitted = yesNo(*api.Permitted)
			}
			resource := schema.GroupResource{Group: api.Group, Resource: api.Resource}
			apis = append(apis, []string{resource.String(), cmp.Or(api.Version, "-"), permitted})
		}
		p.table(apis)
		findings := [][]string{{"CHECK", "RESULT", "DETAIL"}}
		for _, f := range server.Findings {
			if f.Reason != "" {
				f.Message = f.Reason + ": " + f.Message
			}
			findings = append(findings, []string{f.Check, string(f.Severity), f.Message})
			if f.Hint != "" {
				findings = append(findings, []string{"", "", f.Hint})
			}
		}
		p.table(findings)
		p.missingRBAC(server)
		if server.UpgradeRBAC != "" {
			p.line("With a newer Kubernetes or k8s.io/apiserver, the server may need more RBAC. -o rbac prints it.")
			p.line("")
		}
	}
	problems := report.Count(doctor.Problem)
	warnings := report.Count(doctor.Warning)
	skipped := report.Count(doctor.Skipped)
	switch {
	case len(report.Servers) == 0:
		p.line("The cluster has no aggregated apiserver.")
	case problems+warnings+skipped == 0:
		p.line("The checks found no problem.")
	default:
		p.line("Problems: %d. Warnings: %d. Checks skipped: %d.", problems, warnings, skipped)
	}
	return p
}

func yesNo(yes bool) string {
	if yes {
		return "yes"
	}
	return "no"
}
