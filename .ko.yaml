# The image: see docs/install.md. The base only adds CA certificates and a non-root user.
defaultBaseImage: gcr.io/distroless/static-debian12:nonroot
defaultPlatforms: [linux/amd64, linux/arm64]
builds:
  - id: limpet
    main: ./cmd/limpet
    env: [CGO_ENABLED=0]
    ldflags: ["-s -w -X limpet.dev/limpet/internal/app/cli.version={{ index .Env \"VERSION\" }}"]
