// Package plugin is the command line of kubectl skewsafe.
package plugin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/cli-runtime/pkg/printers"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // whatever kubeconfig works for kubectl
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/internal/version"
)

// errUnhealthy ends a command that has already printed what is wrong.
var errUnhealthy = errors.New("unhealthy")

// Run runs the plugin. It returns 0 if nothing is wrong, 1 if something is, and 2 if it could not run.
func Run(args []string, streams genericiooptions.IOStreams) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	cmd := NewCommand(streams)
	cmd.SetArgs(args)
	switch err := cmd.ExecuteContext(ctx); {
	case err == nil:
		return 0
	case errors.Is(err, errUnhealthy):
		return 1
	default:
		cmd.PrintErrln("error:", printers.EscapeTerminal(err.Error()))
		return 2
	}
}

// NewCommand returns the root command.
func NewCommand(streams genericiooptions.IOStreams) *cobra.Command {
	cmd := &cobra.Command{
		Use:           "kubectl-skewsafe",
		Short:         "Diagnose any aggregated apiserver, and show the storage of those that use pkg/storageversion",
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl skewsafe"},
		Version:       version.Get(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	cmd.SetOut(streams.Out)
	cmd.SetErr(streams.ErrOut)
	cmd.CompletionOptions.DisableDefaultCmd = true
	kubeconfig := genericclioptions.NewConfigFlags(true).WithWrapConfigFn(func(config *rest.Config) *rest.Config {
		config.QPS = 50
		config.Burst = 200
		config.WarningHandler = rest.NoWarnings{}
		if config.Timeout == 0 {
			config.Timeout = 30 * time.Second // a stuck admission plugin takes ten seconds to refuse
		}
		return config
	})
	kubeconfig.AddFlags(cmd.PersistentFlags())
	cmd.AddCommand(newDoctor(kubeconfig), newStatus(kubeconfig), newVersion())
	return cmd
}

// newVersion prints the same as --version, for those who are used to "kubectl version".
func newVersion() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version of this plugin",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), cmd.Root().DisplayName(), "version", cmd.Root().Version)
			return err
		},
	}
}

// A format is the value of --output.
type format struct {
	value   string
	allowed []string
}

func addFormat(cmd *cobra.Command, allowed ...string) *format {
	f := &format{allowed: allowed}
	cmd.Flags().VarP(f, "output", "o", "Output format: "+strings.Join(allowed, " or ")+". The default is tables.")
	return f
}

func (f *format) String() string { return f.value }
func (f *format) Type() string   { return "string" }

func (f *format) Set(value string) error {
	if !slices.Contains(f.allowed, value) {
		return fmt.Errorf("give %s", strings.Join(f.allowed, " or "))
	}
	f.value = value
	return nil
}

func printJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// A page is human-readable output.
type page struct{ strings.Builder }

// plain makes text from a server safe to print: it cannot move the cursor, or start a row or a column.
func plain(text string) string {
	return printers.EscapeTerminal(strings.Join(strings.Fields(text), " "))
}

func (p *page) line(format string, args ...any) {
	p.WriteString(plain(fmt.Sprintf(format, args...)) + "\n")
}

// table writes aligned rows, and an empty line.
func (p *page) table(rows [][]string) {
	var table strings.Builder
	w := printers.GetNewTabWriter(&table)
	for _, row := range rows {
		for i := range row {
			row[i] = plain(row[i])
		}
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // a Builder never fails
	p.WriteString(table.String() + "\n")
}

func (p *page) print(w io.Writer) error {
	_, err := io.WriteString(w, p.String())
	return err
}
