package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
)

func newStatus(kubeconfig *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [GROUP]",
		Short: "Show a server's replicas, what it stores, and how far back a rollback is safe",
		Long: `Shows an API group whose server uses pkg/storageversion, or every such group that you may read.
It needs the permission to list storagestatus in the group.

Exits with 0 if the replicas agree on the storage version, no migration is pending, and no API of kube-apiserver
is Forbidden, Unknown or stale. With --rollback-to, exits with 0 if that release is a safe rollback. Exits with 1
otherwise, and with 2 if the server does not answer.`,
		Example: `  kubectl skewsafe status
  kubectl skewsafe status skewsafe.example.com --rollback-to=1.2 --watch --timeout=1h`,
		Args: cobra.MaximumNArgs(1),
	}
	o := statusOptions{output: addFormat(cmd, "json")}
	cmd.Flags().StringVar(&o.rollbackTo, "rollback-to", "",
		"Exit with 0 only if this release of GROUP's server, such as 1.2, is a safe rollback.")
	cmd.Flags().BoolVarP(&o.watch, "watch", "w", false,
		"Show progress on standard error until the exit code would be 0, or waiting does not help.")
	cmd.Flags().DurationVar(&o.timeout, "timeout", 0, "How long --watch waits. Zero means no limit.")
	cmd.RunE = func(cmd *cobra.Command, groups []string) error {
		wanted, err := o.goal(cmd.Flags().Changed("rollback-to"), groups)
		if err != nil {
			return err
		}
		config, err := kubeconfig.ToRESTConfig()
		if err != nil {
			return err
		}
		client, err := discovery.NewDiscoveryClientForConfig(config)
		if err != nil {
			return err
		}
		s, err := o.observe(cmd, client.RESTClient(), groups, wanted)
		if err != nil {
			return err
		}
		return o.report(cmd, s, wanted)
	}
	return cmd
}

type statusOptions struct {
	output     *format
	rollbackTo string
	watch      bool
	timeout    time.Duration
}

func (o statusOptions) goal(rollback bool, groups []string) (goal, error) {
	target := parseRelease(o.rollbackTo)
	switch {
	case !rollback:
		return settled, nil
	case target == nil:
		return nil, fmt.Errorf("--rollback-to is %q: give a release, such as 1.2", o.rollbackTo)
	case len(groups) == 0:
		return nil, errors.New("--rollback-to needs a GROUP, because each server has its own releases")
	}
	return safeRollback(target), nil
}

// observe returns the status now or, with --watch, when there is no more to wait for.
func (o statusOptions) observe(cmd *cobra.Command, client rest.Interface, groups []string, wanted goal,
) (status, error) {
	s, err := fetchStatus(cmd.Context(), client, groups)
	// A rollout makes a server unavailable for a moment, and a wait often follows one.
	if !o.watch || (err != nil && !apierrors.IsServiceUnavailable(err)) {
		return s, err
	}
	if len(groups) == 0 {
		groups = s.names()
	}
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	if o.timeout > 0 { // With a deadline, client-go would fail the last request early, as if the server were down.
		defer time.AfterFunc(o.timeout, cancel).Stop()
	}
	fetch := func(ctx context.Context) (status, error) { return fetchStatus(ctx, client, groups) }
	return follow(ctx, cmd.ErrOrStderr(), wanted, fetch)
}

func (o statusOptions) report(cmd *cobra.Command, s status, wanted goal) error {
	var err error
	if o.output.value == "json" {
		err = printJSON(cmd.OutOrStdout(), s.asJSON())
	} else {
		err = s.page().print(cmd.OutOrStdout())
	}
	for _, a := range s.silent {
		cmd.PrintErrln(plain(fmt.Sprintf("%s does not answer, and may use pkg/storageversion: %v. "+
			"Name a GROUP to leave it out.", a.group, a.err)))
	}
	unmet := s.firstUnmet(wanted)
	if err != nil || unmet == nil {
		return err
	}
	if o.rollbackTo != "" {
		cmd.PrintErrln(plain(fmt.Sprintf("Do not roll back to %s: %s", o.rollbackTo, unmet.reason)))
	}
	return errUnhealthy
}

// status has at least one group.
type status struct {
	groups []group
	// silent are the groups that were not asked for by name, and that may use the library.
	silent []answer
}

// fetchStatus returns the named groups, or every group that uses the library if there are no names.
func fetchStatus(ctx context.Context, client rest.Interface, names []string) (status, error) {
	answers, err := askGroups(ctx, client, names...)
	if err != nil {
		return status{}, err
	}
	var s status
	for _, a := range answers {
		switch {
		case a.err == nil:
			s.groups = append(s.groups, newGroup(a))
		case len(names) > 0:
			return s, a.explain()
		case a.mayHideStatus():
			s.silent = append(s.silent, a)
		}
	}
	switch {
	case len(s.groups) > 0:
		return s, nil
	case len(s.silent) > 0:
		return s, s.silent[0].explain()
	case slices.ContainsFunc(answers, func(a answer) bool { return apierrors.IsForbidden(a.err) }):
		return s, errors.New("you are forbidden to list storagestatus in any API group that uses pkg/storageversion, " +
			"if there is one: ask for that permission")
	}
	return s, errors.New("found no API group that uses pkg/storageversion")
}

func (a answer) explain() error {
	if a.mayHideStatus() && !errors.Is(a.err, errNoSuchGroup) {
		return fmt.Errorf("%s: %w (is its server available? Try: kubectl skewsafe doctor)", a.group, a.err)
	}
	return fmt.Errorf("%s: %w", a.group, a.err)
}

// names returns the groups that are worth asking again, or nil for all.
func (s status) names() []string {
	if len(s.silent) > 0 {
		return nil
	}
	var names []string
	for _, g := range s.groups {
		names = append(names, g.name)
	}
	return names
}

// firstUnmet returns the first unmet condition, or nil if every group meets the goal.
func (s status) firstUnmet(wanted goal) *unmetCondition {
	for _, g := range s.groups {
		if unmet := wanted(g); unmet != nil {
			return unmet
		}
	}
	if len(s.silent) > 0 {
		return waiting("waiting for %s to answer", s.silent[0].group)
	}
	return nil
}

// follow shows progress until there is no more to wait for, and returns the outcome of the last complete fetch.
// It polls, because a rollout of the server would break a watch.
func follow(ctx context.Context, w io.Writer, wanted goal, fetch func(context.Context) (status, error),
) (status, error) {
	var shown string
	terminal := printers.IsTerminal(w)
	show := func(line string) {
		line = plain(line)
		if line == shown {
			return
		}
		shown = line
		if terminal {
			_, _ = fmt.Fprintf(w, "\r\x1b[K%.79s", line)
		} else {
			_, _ = fmt.Fprintln(w, line)
		}
	}
	var last status
	lastErr := errors.New("the wait ended before the server answered")
	_ = wait.PollUntilContextCancel(ctx, 500*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		s, err := fetch(ctx)
		if ctx.Err() != nil {
			return true, nil
		}
		last, lastErr = s, err
		if err != nil {
			show("waiting for the server: " + err.Error())
			return false, nil
		}
		unmet := s.firstUnmet(wanted)
		if unmet == nil {
			show("done")
			return true, nil
		}
		show(unmet.reason)
		return unmet.final, nil
	}) // After an interrupt or a timeout, the last status shows what is in the way.
	if terminal {
		_, _ = fmt.Fprint(w, "\n\n")
	}
	return last, lastErr
}
