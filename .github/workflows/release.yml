# Builds and checks the package for a tag such as v0.2.0, and drafts a GitHub release with it. It publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v6
        with:
          enable-cache: false

      - name: Build the sdist, and the wheel from it
        run: uv build

      - name: Check the metadata
        run: uv tool run twine check --strict dist/*

      - name: Install the wheel
        run: |
          uv venv "$RUNNER_TEMP/venv"
          uv pip install --python "$RUNNER_TEMP/venv" dist/*.whl

      - name: Check that every version is the tag's
        run: |
          installed=$("$RUNNER_TEMP/venv/bin/weft" --version)
          if [ "v$installed" != "$GITHUB_REF_NAME" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but the package has the version $installed."
            exit 1
          fi
          "$RUNNER_TEMP/venv/bin/python" plugin/generate.py --check

      - name: Run a whole workflow over MCP, with scripted agents
        working-directory: ${{ runner.temp }}
        run: venv/bin/weft demo < /dev/null

      - name: Name the owner in server.json
        run: sed "s|io.github.OWNER/|io.github.$GITHUB_REPOSITORY_OWNER/|" server.json > dist/server.json

      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
          if-no-files-found: error

  draft:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --generate-notes
