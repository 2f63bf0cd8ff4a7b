name: skewcheck
description: Runs an aggregated apiserver behind real kube-apiservers, and fails if it does not work on one of them.
inputs:
  program:
    description: The path of the server's binary. Required, unless kubeconfig is set.
    default: ""
  args:
    description: The server's arguments, one on each line. They are not expanded by a shell.
    default: ""
  hosts:
    description: Kubernetes minors, ranges of minors and exact versions, such as 1.25,1.28-1.30,1.34.1. Required with program.
    default: ""
  manifests:
    description: Files or directories with the server's ServiceAccount and RBAC, one on each line.
    default: ""
  service-account:
    description: The server's ServiceAccount, as NAMESPACE/NAME, if the manifests do not show which it is.
    default: ""
  objects:
    description: Files or directories with a valid object of each kind that the server serves, one on each line.
    default: ""
  waive:
    description: Checks, reasons or readiness checks whose failure does not fail the job, one on each line.
    default: ""
  kubeconfig:
    description: The kubeconfig file of a test cluster in which the server is installed, in place of program and hosts.
    default: ""
  group:
    description: With kubeconfig, the API groups to check, one on each line.
    default: ""
  timeout:
    description: The time limit for each Kubernetes version.
    default: 2m
outputs:
  logs:
    description: The directory that holds the logs of the hosts that did not pass.
    value: ${{ runner.temp }}/skewcheck-logs
runs:
  using: composite
  steps:
  # The job's own Go is left as it is. It fetches the toolchain that skewcheck needs, if that is newer.
  - name: Build skewcheck
    shell: bash
    env:
      GOTOOLCHAIN: auto
      GOWORK: "off"
    run: go -C "$GITHUB_ACTION_PATH/../../.." build -buildvcs=false -o "$RUNNER_TEMP/skewcheck" ./cmd/skewcheck
  - name: Run skewcheck
    shell: bash
    env:
      SKEWCHECK: ${{ runner.temp }}/skewcheck
      LOG_DIR: ${{ runner.temp }}/skewcheck-logs
      INPUT_PROGRAM: ${{ inputs.program }}
      INPUT_ARGS: ${{ inputs.args }}
      INPUT_HOSTS: ${{ inputs.hosts }}
      INPUT_MANIFESTS: ${{ inputs.manifests }}
      INPUT_SERVICE_ACCOUNT: ${{ inputs.service-account }}
      INPUT_OBJECTS: ${{ inputs.objects }}
      INPUT_WAIVE: ${{ inputs.waive }}
      INPUT_KUBECONFIG: ${{ inputs.kubeconfig }}
      INPUT_GROUP: ${{ inputs.group }}
      INPUT_TIMEOUT: ${{ inputs.timeout }}
    run: '"$GITHUB_ACTION_PATH/run.sh"'
