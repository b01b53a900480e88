name: release

on:
  push:
    tags: ["v*"]
  # A run by hand builds and tests, and publishes nothing.
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    # The tests take etcd from Debian, and make network and mount namespaces.
    container:
      image: node:22-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The tests build the first release from the history.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: test "$GITHUB_REF_NAME" = "v$(node -p 'require("./deno.json").version')"
      - name: Compile and package
        run: |
          git config --system --add safe.directory '*'
          npx -y deno@2.9.6 task compile
          npx -y deno@2.9.6 task package --compiled
      - name: Test the compiled file and the packages
        run: QUORATE_BINARY="$PWD/dist/quorate-linux-amd64" QUORATE_PACKAGES="$PWD/dist/packages" .ci/run --every-etcd
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: dist/packages/
          if-no-files-found: error

  publish:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: packages
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum --check SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*.tar.gz ./*.deb SHA256SUMS
