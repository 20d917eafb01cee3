package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"limpet.dev/limpet/internal/app/doctor"
	"limpet.dev/limpet/internal/app/doctor/probe"
	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/model/finding"
)

type doctorFlags struct {
	source          sourceFlags
	served          servedFlags
	probe           probe.Options
	asLimpet, paths bool
	output          string

	// The flags for objects, those of them that are also serve's, and those for --url.
	forObjects, ofServe, forURL *pflag.FlagSet
}

func newDoctorCommand() *cobra.Command {
	var f doctorFlags
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say why affinity will not hold, and how to fix it",
		Long: `Say why affinity will not hold, in manifests, in a cluster or at a live URL,
and how to fix it. Limpet need not be installed, and nothing is changed.

The exit status is 0 without errors, 1 with errors, and 2 if doctor could not run.`,
		Example: `  limpet doctor -n shop
  limpet doctor --as-limpet
  limpet doctor -f manifests/ --paths
  helm template shop ./chart | limpet doctor -f -
  limpet doctor --url https://shop.example.com/ --pod-header X-Pod
  limpet doctor --url 'https://meet.example.com/rooms/{key}' --pod-pattern 'pod: (\S+)'`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := refuseNegatives(cmd.Flags()); err != nil {
				return err
			}
			findings, err := f.run(cmd, args)
			if err != nil {
				return exitError{2, err}
			}
			if doctor.Errors(findings) > 0 {
				return exitError{status: 1}
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	f.forObjects, f.ofServe, f.forURL = new(pflag.FlagSet), new(pflag.FlagSet), new(pflag.FlagSet)
	f.served.add(f.ofServe)
	f.source.add(f.forObjects)
	f.forObjects.Lookup("filename").Usage = "read this manifest `file` or directory, or - for standard input, instead of a cluster (repeatable)"
	f.ofServe.Lookup("ingress-class").Usage = "ingress `class` that Limpet serves (repeatable; default: that of its Deployment, or " + compile.DefaultClass + ")"
	f.forObjects.BoolVar(&f.asLimpet, "as-limpet", false, "say of each path what happens if Limpet serves it: it works, differs or is closed")
	f.forObjects.BoolVar(&f.paths, "paths", false, "also list each path from Ingress to pods")
	f.forObjects.AddFlagSet(f.ofServe)

	f.forURL.StringVar(&f.probe.URL, "url", "", "test this live `URL`; "+probe.Placeholder+" in it or in a header differs for each session")
	f.forURL.StringArrayVarP(&f.probe.Headers, "header", "H", nil, "with --url, a request `header` such as 'Host: shop.example.com' (repeatable)")
	f.forURL.StringVar(&f.probe.PodHeader, "pod-header", "", "with --url, the response `header` that names the pod (default: the usual ones are tried)")
	f.forURL.StringVar(&f.probe.PodPattern, "pod-pattern", "", "with --url, a `regexp` whose first group finds the pod's name in the body")
	f.forURL.IntVar(&f.probe.Sessions, "sessions", 30, "with --url, the number of sessions")
	f.forURL.IntVar(&f.probe.Requests, "requests", 10, "with --url, the number of requests in each session")
	f.forURL.DurationVar(&f.probe.Interval, "interval", 0, "with --url, the pause between a session's requests")
	f.forURL.DurationVar(&f.probe.Timeout, "timeout", 10*time.Second, "with --url, the time allowed for each request")
	f.forURL.BoolVarP(&f.probe.Insecure, "insecure", "k", false, "with --url, accept any certificate")

	cmd.Flags().AddFlagSet(f.forObjects)
	cmd.Flags().AddFlagSet(f.forURL)
	cmd.Flags().StringVarP(&f.output, "output", "o", "text", "text or json")
	return cmd
}

func (f *doctorFlags) run(cmd *cobra.Command, args []string) ([]finding.Finding, error) {
	switch {
	case len(args) > 0:
		return nil, fmt.Errorf("doctor takes no argument; write -f %s for manifests, or --url for an endpoint", args[0])
	case f.output != "text" && f.output != "json":
		return nil, fmt.Errorf("--output: %q is not text or json", f.output)
	case f.probe.URL == "" && f.forURL.Changed("url"):
		return nil, errors.New("--url is empty; write one that starts with http:// or https://")
	case f.probe.URL == "" && firstGiven(f.forURL) != "":
		return nil, fmt.Errorf("--%s needs --url URL", firstGiven(f.forURL))
	case f.probe.URL != "" && firstGiven(f.forObjects) != "":
		return nil, fmt.Errorf("--url tests an endpoint, but --%s is for manifests or a cluster; give one or the other", firstGiven(f.forObjects))
	}

	out := cmd.OutOrStdout()
	if f.probe.URL != "" {
		result, err := probe.Run(cmd.Context(), f.probe)
		if err != nil {
			return nil, err
		} else if f.output == "json" {
			return result.Findings, writeIndented(out, result)
		}
		return result.Findings, errors.Join(result.WriteSpread(out), doctor.WriteFindings(out, result.Findings, fmt.Sprintf("%d requests", result.Requests)))
	}
	report, err := f.examine(cmd)
	if err != nil {
		return nil, err
	} else if f.output == "json" {
		return report.Findings, writeIndented(out, report)
	}
	return report.Findings, report.Write(out, f.paths)
}

func (f *doctorFlags) examine(cmd *cobra.Command) (*doctor.Report, error) {
	options := doctor.Options{AsLimpet: f.asLimpet}
	config, err := f.source.cluster()
	if err == nil {
		options.Compile, err = f.served.options()
	}
	if config != nil {
		config.Timeout = time.Minute
	}
	if err == nil {
		options.Compile.Held, err = f.source.held(cmd.Context(), config, options.Compile, f.served.compile.owners)
	}
	if err != nil {
		return nil, err
	}
	if firstGiven(f.ofServe) == "" {
		options.CompileFor = func(args []string) (compile.Options, error) {
			o, owners, err := parseServedFlags(args)
			if o.Held = options.Compile.Held; err == nil && config != nil {
				o.Held, err = f.source.held(cmd.Context(), config, o, owners)
			}
			return o, err
		}
	}
	if config == nil {
		return doctor.Files(f.source.files, cmd.InOrStdin(), options)
	}
	return doctor.Cluster(cmd.Context(), config, f.source.namespace, options)
}

// servedFlags are those of serve that decide what is a finding.
type servedFlags struct {
	compile compileFlags
	gateway gatewayFlags
}

func (s *servedFlags) add(flags *pflag.FlagSet) {
	s.compile.add(flags)
	s.gateway.add(flags)
}

func (s *servedFlags) options() (o compile.Options, err error) {
	if o, err = s.compile.options(); err == nil {
		o.Gateway, err = s.gateway.options("", "", nil)
	}
	return o, err
}

// parseServedFlags reads them from the arguments of a container that runs serve.
func parseServedFlags(args []string) (o compile.Options, owners string, err error) {
	var s servedFlags
	flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	s.add(flags)
	if err = flags.Parse(args); err == nil {
		s.compile.clients.assumeKnown()
		o, err = s.options()
	}
	return o, s.compile.owners, err
}

func firstGiven(flags *pflag.FlagSet) (name string) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			name = cmp.Or(name, flag.Name)
		}
	})
	return name
}

func writeIndented[T *doctor.Report | *probe.Result](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
