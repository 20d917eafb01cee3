name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
  packages: write
jobs:
  release:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - uses: mamba-org/setup-micromamba@v2
      - run: |
          test/tools/fetch release helm
          echo "$HOME/.cache/limpet/tools/bin" >>"$GITHUB_PATH"
      - name: Draft the release, and push the image
        env:
          GITHUB_TOKEN: ${{ github.token }}
          RELEASE_URL: ${{ github.server_url }}/${{ github.repository }}/releases/download/${{ github.ref_name }}
          VERSION: ${{ github.ref_name }}
        run: |
          goreleaser release
          KO_DOCKER_REPO="ghcr.io/${GITHUB_REPOSITORY,,}" ko build --bare --tags "$VERSION" --image-refs dist/image.txt ./cmd/limpet
          helm package deploy/chart --version "${VERSION#v}" --app-version "$VERSION" --destination dist
          gh release upload "$VERSION" dist/krew/limpet.yaml dist/image.txt dist/limpet-*.tgz
