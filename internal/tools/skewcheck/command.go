// Package skewcheck is the command skewcheck. For each host it starts etcd, a kube-apiserver and the user's server,
// registers the server, makes the checks of the packages checks and contract, and reads the server's requests from the
// audit log. With --kubeconfig, it checks a server that is already installed.
package skewcheck

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/skewsafe/skewsafe/internal/tools/harness"
	"github.com/skewsafe/skewsafe/internal/tools/manifests"
	"github.com/skewsafe/skewsafe/internal/tools/result"
	"github.com/skewsafe/skewsafe/internal/version"
)

const description = `Run an aggregated apiserver behind real kube-apiservers, and report what fails on each.
The checks write real objects, and compare the server's answers with those of a custom resource.

skewcheck supplies etcd, certificates and kubeconfigs through whichever standard flags PROGRAM --help lists.
For other flags, write these placeholders in ARGS:

  {port}         the port on which to serve HTTPS
  {kubeconfig}   a kubeconfig file for the kube-apiserver
  {etcd}         the URL of an empty etcd
  {cert} {key}   the files of a serving certificate and its key
  {dir}          an empty directory

kube-apiserver comes from $KUBE_BIN_DIRS, from the cache, or from the mirror in $KUBE_DOWNLOAD_URL
(default https://dl.k8s.io; "off" disables downloads). Otherwise it is installed with micromamba or compiled.

With --kubeconfig and --group, skewcheck checks a server that is installed in a test cluster instead. It creates
two namespaces, two webhook configurations and its own objects there, and removes them again.

The exit code is 0 if the server passed, 1 if a check failed, and 2 if skewcheck could not run or could not finish.`

const example = `  skewcheck --hosts=1.28,1.34 -- ./my-apiserver
  kubectl kustomize config/default | skewcheck --hosts=1.25-1.37 --manifests=- -- ./my-apiserver --v=2
  skewcheck --kubeconfig=kind.kubeconfig --group=example.com --objects=config/samples`

// The defaults of --timeout. A cluster is further away, and slower.
const (
	hostTimeout    = 45 * time.Second
	clusterTimeout = 2 * time.Minute
)

var (
	errHostFailed = errors.New("a host failed")
	errUnfinished = errors.New("no check failed, but some could not be finished. The report says why")
)

type options struct {
	hosts          []string
	manifests      []string
	objects        []string
	waivers        []string
	groups         []string
	kubeconfig     string
	serviceAccount string
	output         string
	logDir         string
	timeout        time.Duration
}

// Run runs the command, and returns its exit code.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	cmd := newCommand()
	cmd.SetArgs(args)
	cmd.SetOut(stdout)
	cmd.SetErr(stderr)
	switch err := cmd.ExecuteContext(ctx); {
	case err == nil:
		return 0
	case errors.Is(err, errHostFailed):
		return 1
	case ctx.Err() != nil:
		cmd.PrintErrln("error: interrupted")
	default:
		cmd.PrintErrln("error:", printers.EscapeTerminal(err.Error()))
	}
	return 2
}

func newCommand() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use: "skewcheck --hosts=VERSIONS [flags] -- PROGRAM [ARGS...]\n" +
			"  skewcheck --kubeconfig=PATH --group=GROUP [flags]",
		Long:                  description,
		Example:               example,
		Version:               version.Get(),
		DisableFlagsInUseLine: true,
		SilenceUsage:          true,
		SilenceErrors:         true,
		RunE:                  o.run,
	}
	cmd.CompletionOptions.DisableDefaultCmd = true
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringSliceVar(&o.hosts, "hosts", nil, fmt.Sprintf(
		"The Kubernetes versions to test, from %s on: minors, ranges of minors or exact versions, "+
			"such as 1.25,1.28-1.30,1.34.1.", harness.Minors()[0]))
	flags.StringArrayVar(&o.manifests, "manifests", nil,
		"A file, a directory or - for standard input, with the server's ServiceAccount and RBAC. May be repeated. "+
			"Without it, the server runs as a cluster administrator.")
	flags.StringVar(&o.serviceAccount, "service-account", "",
		"The server's ServiceAccount, as NAMESPACE/NAME, if the manifests do not show which it is.")
	flags.StringArrayVar(&o.objects, "objects", nil,
		"A file, a directory or - for standard input, with a valid object of each kind. May be repeated. "+
			"Without one, a kind is tried with an object that has only a name.")
	flags.StringSliceVar(&o.waivers, "waive", nil,
		"A check, reason or readiness check whose failure is shown but does not fail the run. May be repeated.")
	flags.StringVar(&o.kubeconfig, "kubeconfig", "",
		"The kubeconfig of a test cluster in which the server is installed. It is never taken from the environment.")
	flags.StringSliceVar(&o.groups, "group", nil, "With --kubeconfig, the API group to check. May be repeated.")
	flags.StringVarP(&o.output, "output", "o", "table", "The output format: table or json.")
	flags.StringVar(&o.logDir, "log-dir", "",
		"Where to keep the logs of a failure. The default is a new temporary directory.")
	flags.DurationVar(&o.timeout, "timeout", hostTimeout,
		"The time limit for each Kubernetes version. The start of kube-apiserver counts for at most a third of it. "+
			"With --kubeconfig, the default is "+clusterTimeout.String()+".")
	return cmd
}

func (o *options) validate(args []string) error {
	switch {
	case o.output != "table" && o.output != "json":
		return fmt.Errorf("unknown --output %q: choose table or json", o.output)
	case o.timeout <= 0:
		return errors.New("--timeout must be positive")
	case slices.Contains(o.manifests, manifests.StdinPath) && slices.Contains(o.objects, manifests.StdinPath):
		return errors.New("only one of --manifests and --objects can read standard input")
	case slices.Contains(o.waivers, ""):
		return errors.New("--waive needs the name of a check, a reason or a readiness check")
	case o.kubeconfig != "" || len(o.groups) > 0:
		return o.validateCluster(args)
	case len(args) == 0:
		return errors.New("name the server to run, as in: skewcheck --hosts=1.28,1.34 -- ./my-apiserver")
	case len(o.hosts) == 0:
		return errors.New("name the Kubernetes versions before the program, as in: --hosts=1.28,1.34")
	case o.serviceAccount != "" && len(o.manifests) == 0:
		return errors.New("--service-account needs --manifests, with the RBAC of that account")
	}
	return nil
}

func (o *options) validateCluster(args []string) error {
	switch {
	case o.kubeconfig == "":
		return errors.New("--group needs --kubeconfig. skewcheck writes to the cluster, so it never reads $KUBECONFIG")
	case len(args) > 0, len(o.hosts) > 0, len(o.manifests) > 0, o.serviceAccount != "":
		return errors.New("--kubeconfig checks a server that is already installed, so it takes no program, --hosts, " +
			"--manifests or --service-account. To give a flag to the server, put it after the program's name")
	case len(o.groups) == 0:
		return errors.New("--kubeconfig needs the API group to check, as in: --group=example.com")
	}
	return nil
}

func (o *options) run(cmd *cobra.Command, args []string) error {
	if err := o.validate(args); err != nil {
		return err
	}
	c := &checker{waivers: o.waivers, timeout: o.timeout, logDir: o.logDir}
	var err error
	if c.examples, err = manifests.LoadObjects(cmd.Context(), cmd.InOrStdin(), o.objects); err != nil {
		return fmt.Errorf("--objects: %w", err)
	}
	var r report
	if o.kubeconfig != "" {
		if !cmd.Flags().Changed("timeout") {
			c.timeout = clusterTimeout
		}
		err = harness.Run(cmd.Context(), func(t harness.T) { c.checkCluster(t, o.kubeconfig, o.groups, &r) })
	} else {
		err = o.checkHosts(cmd, c, args, &r)
	}

	// If the run stops early, the results so far are still printed.
	r.conclude(c.waivers, err == nil)
	if len(r.Hosts) > 0 {
		err = errors.Join(err, r.print(cmd.OutOrStdout(), o.output))
	}
	switch {
	case err != nil:
		return err
	case r.Outcome == result.Failed:
		return errHostFailed
	case r.Outcome != result.Passed:
		return errUnfinished
	}
	return nil
}

func (o *options) checkHosts(cmd *cobra.Command, c *checker, args []string, r *report) error {
	hosts, err := harness.ParseVersions(strings.Join(o.hosts, ","))
	if err != nil {
		return fmt.Errorf("--hosts: %w", err)
	}
	if o.logDir != "" {
		if err := os.MkdirAll(o.logDir, 0o755); err != nil {
			return fmt.Errorf("--log-dir: %w", err)
		}
	}
	ctx := cmd.Context()
	if c.manifests, err = manifests.Load(ctx, cmd.InOrStdin(), o.manifests, o.serviceAccount); err != nil {
		return err
	}
	err = harness.Run(ctx, func(t harness.T) {
		c.program = inspectProgram(t, args, o.timeout/3)
		// The newest comes first, because it is the most likely not to exist.
		for _, host := range slices.Backward(hosts) {
			harness.Binary(t, host, "kube-apiserver")
		}
	})
	for _, host := range hosts {
		if err == nil {
			err = harness.Run(ctx, func(t harness.T) { r.Hosts = append(r.Hosts, c.checkHost(t, host)) })
		}
	}
	return err
}
