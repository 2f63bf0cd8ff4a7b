version: "2"
run:
  allow-serial-runners: true
linters:
  default: standard
  enable:
  - copyloopvar
  - errorlint
  - misspell
  - nolintlint
  - revive
  - unconvert
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
      - name: error-return
      - name: error-strings
      - name: exported
        arguments: [disableStutteringCheck]
      - name: indent-error-flow
      - name: package-comments
      - name: receiver-naming
      - name: superfluous-else
  exclusions:
    generated: strict
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
