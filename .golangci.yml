version: "2"

run:
  build-tags: [disable_grpc_modules, servers, cloud, guest]

linters:
  default: none
  enable: [errcheck, govet, staticcheck, unused, ineffassign, errorlint, misspell, unconvert]
  exclusions:
    # Closing what was only read, and printing to a terminal.
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
