# Release archives, their checksums and the krew manifest: see docs/install.md.
version: 2
project_name: limpet
builds:
  - main: ./cmd/limpet
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X limpet.dev/limpet/internal/app/cli.version=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
    targets: [linux_amd64_v1, linux_arm64_v8.0, darwin_amd64_v1, darwin_arm64_v8.0, windows_amd64_v1]
archives:
  - name_template: "limpet_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    format_overrides:
      - {goos: windows, formats: [zip]}
    # Fixed owners and times, so that an archive depends on its commit alone.
    builds_info: &info {owner: root, group: root, mtime: "{{ .CommitDate }}"}
    files:
      - {src: LICENSE, info: *info}
      - {src: README.md, info: *info}
checksum:
  name_template: checksums.txt
release:
  draft: true
krews:
  - name: limpet
    short_description: Port-forward that heals; session affinity checks
    description: |
      `kubectl limpet forward` is a port-forward that balances over a Service's pods,
      sticks to one, and survives their restarts. `kubectl limpet doctor` says why
      session affinity will not hold, and how to fix it.
    # Where the archives will be. The release workflow sets it.
    url_template: '{{ envOrDefault "RELEASE_URL" "." }}/{{ .ArtifactName }}'
    skip_upload: true
