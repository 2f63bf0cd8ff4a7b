#!/usr/bin/env bash
# Runs skewcheck with the inputs of action.yaml, and copies its report into the job's summary.
set -euo pipefail

command=("$SKEWCHECK" --log-dir="$LOG_DIR")

# add_lines PREFIX TEXT adds an argument for each line of TEXT that is not empty.
add_lines() {
  while IFS= read -r line; do
    [[ -z $line ]] || command+=("$1$line")
  done <<<"${2//$'\r'/}"
}
add_lines --hosts= "${INPUT_HOSTS:-}"
add_lines --kubeconfig= "${INPUT_KUBECONFIG:-}"
add_lines --group= "${INPUT_GROUP:-}"
add_lines --timeout= "${INPUT_TIMEOUT:-}"
add_lines --service-account= "${INPUT_SERVICE_ACCOUNT:-}"
add_lines --manifests= "${INPUT_MANIFESTS:-}"
add_lines --objects= "${INPUT_OBJECTS:-}"
add_lines --waive= "${INPUT_WAIVE:-}"
if [[ -n ${INPUT_PROGRAM:-} ]]; then
  command+=(-- "$INPUT_PROGRAM")
  add_lines "" "${INPUT_ARGS:-}"
fi

status=0
report=$("${command[@]}") || status=$?
echo "$report"
# Indented text is a code block, whatever the server has put in it.
printf '\n%s\n' "    ${report//$'\n'/$'\n'    }" >>"$GITHUB_STEP_SUMMARY"
exit $status
